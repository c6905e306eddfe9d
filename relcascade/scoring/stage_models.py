"""Finding the models to score with, and refusing those that do not fit the settings."""

from pathlib import Path

from relcascade.config.settings import Settings
from relcascade.config.stages import Stage
from relcascade.errors import UserError
from relcascade.models.card import Card, StageModel, model_lock
from relcascade.release import Release, ReleasedStage, Releases
from relcascade.weights import Weights, model_version


def latest_location(settings: Settings, stage: Stage) -> str | None:
    """Where the stage's latest model is: in this host's folder of models, or else only among the stored weights."""
    if Card.exists(folder := Path(settings.storage.models, stage.name)):
        return str(folder)
    stored = Weights(settings.storage.releases).latest(settings.storage.models, stage.name)
    return str(stored) if stored else None


def trained_model(settings: Settings, stage: Stage) -> StageModel:
    """Returns the latest model's copy among the stored weights, which no later training can change."""
    with model_lock(folder := Path(settings.storage.models, stage.name)):
        if (location := latest_location(settings, stage)) is None:
            raise UserError(f"Stage '{stage.name}' has no trained model in {folder}. Run `relcascade train`.")
        _require_matching_stage(Card.load(location), stage)
        stored = Weights(settings.storage.releases).add(location, stage.name)
    precision = stage.scoring_precision
    return StageModel(stage, str(stored.folder), precision, model_version(stored.digests, precision))


def _require_matching_stage(card: Card, stage: Stage) -> None:
    for key, trained, current in (
        ("model", Path(card.base_model).name, Path(stage.model).name),  # A project's folder may move.
        ("layers", card.kept_layers, stage.kept_layers),
        ("max_length", card.max_length, stage.max_length),
        ("match_marks", card.match_marks, stage.match_marks),
    ):
        if trained != current:
            raise _settings_changed(stage, f"`{key}`")


def require_matching_settings(settings: Settings, model: StageModel) -> None:
    """Also checks the label split: under a different one, the model would have trained on some held-out queries."""
    card = Card.load(model.location)
    if section := _changed_section(card, settings) or (card.split != settings.labels.split and "labels.split"):
        raise _settings_changed(model.stage, f"[{section}]")


def _settings_changed(stage: Stage, setting: str) -> UserError:
    fix = "Restore it, or run `relcascade train`."
    return UserError(f"Stage '{stage.name}' was trained with another {setting} than the settings have now. {fix}")


def released_model(settings: Settings, release: Release, stage: ReleasedStage) -> StageModel:
    location = Releases(settings.storage.releases).stage_location(release, stage.name)
    return StageModel(settings.stage(stage.name), location, stage.precision, stage.model_version)


def usable_release(settings: Settings, name: str | None = None) -> Release:
    """Loads the named or the live release, and checks that it matches the settings and its files are intact."""
    releases = Releases(settings.storage.releases)
    release = releases.load(name)
    fix = "Restore the settings, or run `relcascade train` and `relcascade calibrate`."
    if [stage.name for stage in settings.stages if stage.name in release.stage_names] != release.stage_names:
        raise UserError(
            f"Release {release.name} runs the stages {', '.join(release.stage_names)}, "
            f"which the settings do not list in that order. {fix}"
        )
    if section := _changed_section(release, settings):
        raise UserError(f"Release {release.name} was built for another [{section}] than the settings have now. {fix}")
    releases.verify(release)
    return release


def _changed_section(built: Card | Release, settings: Settings) -> str | None:
    return next((name for name in ("template", "scale") if getattr(built, name) != getattr(settings, name)), None)
