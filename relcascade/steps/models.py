"""Finding the models to score with, and refusing those that do not fit the settings."""

from pathlib import Path

from relcascade.config import Settings, Stage
from relcascade.errors import UserError
from relcascade.models.card import Card, StageModel
from relcascade.release import Release, Releases, model_version


def trained_model(settings: Settings, stage: Stage) -> StageModel:
    folder = Path(settings.storage.models, stage.name)
    if not Card.exists(folder):
        raise UserError(f"Stage '{stage.name}' has no trained model in {folder}. Run `relcascade train`.")
    card = Card.load(folder)
    if section := _differing(card, settings) or (card.split != settings.labels.split and "labels.split"):
        raise UserError(
            f"Stage '{stage.name}' was trained with another [{section}] than that of the settings. "
            "Restore it, or run `relcascade train`."
        )
    return StageModel(stage, folder, stage.scoring_precision, model_version(folder, stage.scoring_precision))


def released_model(settings: Settings, release: Release, index: int) -> StageModel:
    released = release.stages[index]
    folder = Releases(settings.storage.releases).stage_folder(release, released.name)
    return StageModel(settings.stage(released.name), folder, released.precision, released.model_version)


def usable_release(settings: Settings, name: str | None = None) -> Release:
    """The named or the live release, once it is known to be whole and to fit the settings."""
    releases = Releases(settings.storage.releases)
    release = releases.load(name)
    fix = "Restore the settings, or run `relcascade train` and `relcascade calibrate`."
    if [stage.name for stage in settings.stages if stage.name in release.stage_names] != release.stage_names:
        raise UserError(
            f"Release {release.name} runs the stages {', '.join(release.stage_names)}, "
            f"which the settings do not list in that order. {fix}"
        )
    if section := _differing(release, settings):
        raise UserError(f"Release {release.name} was built for another [{section}] than that of the settings. {fix}")
    releases.verify(release)
    return release


def _differing(built: Card | Release, settings: Settings) -> str | None:
    return next((name for name in ("template", "scale") if getattr(built, name) != getattr(settings, name)), None)
