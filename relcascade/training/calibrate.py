"""Builds a release from the trained stages and the held-out labels, and compares it with the live release."""

import logging

import numpy as np

from relcascade.cascade.choice import choose_policy
from relcascade.cascade.figures import Bootstrap, Figures, describe, with_intervals
from relcascade.cascade.folds import label
from relcascade.cascade.policy import Policy
from relcascade.errors import UserError
from relcascade.release import Release, ReleasedStage, Releases
from relcascade.scoring.stage_models import released_model, usable_release
from relcascade.training.held_out import HeldOut, held_out, score_pairs
from relcascade.training.promote import promote, record_event
from relcascade.warehouse.store import Warehouse

log = logging.getLogger(__name__)


def build_release(warehouse: Warehouse, from_live: bool = False) -> Release:
    """Uses the latest trained models, or the live release's if `from_live`. Measures on the certifying queries."""
    settings, models = warehouse.settings, []
    if from_live:
        live = usable_release(settings)
        models = [released_model(settings, live, stage) for stage in live.trained_stages]
    labels = held_out(warehouse, models)
    fit, certify = (labels.sample.take(labels.rows(split)) for split in ("fit", "certify"))
    thresholds = [model.stage.threshold for model in labels.models]
    policy, certificate = choose_policy(fit, certify, settings.routing, thresholds)
    predictions, bootstrap = label(policy, certify), Bootstrap(certify.grades, certify.queries, settings.scale.size)
    names = [model.stage.name for model in labels.models]
    evaluation = describe(predictions, certify, names, bootstrap) | {
        "certify_share": settings.labels.split.certify,
        "largest_accuracy": float(certify.largest_right.mean()),
        "certificate": certificate and certificate.model_dump(),
        "against_live": _against_live(warehouse, labels, predictions.grade == certify.grades, bootstrap),
    }
    stages = [
        ReleasedStage(
            name=model.stage.name,
            model_version=model.version,
            precision=model.precision,
            seconds_per_pair=seconds,
            relative_cost=cost,
        )
        for model, seconds, cost in zip(labels.models, labels.seconds, certify.costs, strict=True)
    ]
    draft = Release(
        template=settings.template,
        scale=settings.scale,
        trained_stages=stages,
        policy=policy.model_dump(),
        evaluation=evaluation,
    )
    folders = {model.stage.name: model.folder for model in labels.models}
    release = Releases(settings.storage.releases).add(draft, folders)
    record_event(warehouse, release, "build")
    return release


def _against_live(warehouse: Warehouse, labels: HeldOut, right: np.ndarray, bootstrap: Bootstrap) -> Figures | None:
    """The new release's accuracy minus the live release's, on the same pairs. None if no live release can run."""
    settings = warehouse.settings
    if Releases(settings.storage.releases).live_name() is None:
        return None
    try:
        live = usable_release(settings)
    except UserError as error:
        log.warning("The new release is not compared with the live one, because the live one can't run. %s", error)
        return None
    inputs = labels.inputs[labels.rows("certify")]
    models = [released_model(settings, live, stage) for stage in live.stages]
    policy = Policy.model_validate(live.policy | {"stages": range(len(models))})
    live_right = policy.route(score_pairs(warehouse, models, inputs)).grade == inputs["grade"].to_numpy()
    return {
        "release": live.name,
        "certified": live.certified,
        **with_intervals({"difference": bootstrap.mean(right.astype(float) - live_right)}),
    }


def promote_if_it_passes(warehouse: Warehouse, candidate: Release) -> None:
    """Makes the release live unless it is worse than the live one. A project's first release always passes."""
    settings = warehouse.settings
    if Releases(settings.storage.releases).live_name() and (reason := _why_not(candidate, settings.routing.margin)):
        raise UserError(
            f"Release {candidate.name} was not promoted, because {reason}. "
            f"To make it live anyway, run: relcascade release promote {candidate.name}"
        )
    promote(warehouse, candidate)


def _why_not(candidate: Release, margin: float) -> str | None:
    if (against := candidate.evaluation["against_live"]) is None:
        return "it could not be compared with the live release"
    if (loss := -against["difference"]) > margin:
        return f"it is {100 * loss:.1f} points less accurate than the live release, and the margin is {100 * margin:g}"
    return "only the live release is certified" if against["certified"] and not candidate.certified else None
