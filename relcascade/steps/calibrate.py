"""From trained stages and held-out labels to a release, and its comparison with the live one."""

import logging

import numpy as np

from relcascade.cascade.choice import choose_policy
from relcascade.cascade.figures import Bootstrap, Figures, describe, with_intervals
from relcascade.cascade.folds import label
from relcascade.cascade.policy import Policy
from relcascade.errors import UserError
from relcascade.release import Release, ReleasedStage, Releases
from relcascade.steps import releases
from relcascade.steps.held_out import HeldOut, held_out, probabilities
from relcascade.steps.models import released_model, usable_release
from relcascade.warehouse.store import Warehouse

log = logging.getLogger(__name__)


def build_release(warehouse: Warehouse, from_live: bool = False) -> Release:
    """Of the stages as last trained, or of the live release's. Its figures are those of the certifying queries."""
    settings, models = warehouse.settings, []
    if from_live:
        live = usable_release(settings)
        models = [released_model(settings, live, stage) for stage in live.ladder]
    labels = held_out(warehouse, models)
    fit, certify = (labels.sample.take(labels.rows(split)) for split in ("fit", "certify"))
    policy, certificate = choose_policy(
        fit, certify, settings.routing, [model.stage.threshold for model in labels.models]
    )
    labelled, bootstrap = label(policy, certify), Bootstrap(certify.grades, certify.queries, settings.scale.size)
    names = [model.stage.name for model in labels.models]
    evaluation = describe(labelled, certify, names, bootstrap) | {
        "certify_share": settings.labels.split.certify,
        "largest_accuracy": float(certify.largest_right.mean()),
        "certificate": certificate and certificate.model_dump(),
        "against_live": _against_live(warehouse, labels, labelled.grade == certify.grades, bootstrap),
    }
    ladder = [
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
        ladder=ladder,
        policy=policy.model_dump(),
        evaluation=evaluation,
    )
    release = Releases(settings.storage.releases).add(
        draft, {model.stage.name: model.folder for model in labels.models}
    )
    releases.record(warehouse, release, "build")
    return release


def _against_live(warehouse: Warehouse, labels: HeldOut, right: np.ndarray, bootstrap: Bootstrap) -> Figures | None:
    """The candidate's accuracy less the live release's, on the same pairs. None if no release can run."""
    settings = warehouse.settings
    if Releases(settings.storage.releases).live_name() is None:
        return None
    try:
        live = usable_release(settings)
    except UserError as error:
        log.warning("There is no comparison with the live release, which can't run. %s", error)
        return None
    inputs = labels.inputs[labels.rows("certify")]
    models = [released_model(settings, live, stage) for stage in live.stages]
    policy = Policy.model_validate(live.policy | {"stages": range(len(models))})
    live_right = policy.route(probabilities(warehouse, models, inputs)).grade == inputs["grade"].to_numpy()
    return {
        "release": live.name,
        "certified": live.certified,
        **with_intervals({"difference": bootstrap.mean(right.astype(float) - live_right)}),
    }


def promote_if_it_passes(warehouse: Warehouse, candidate: Release) -> None:
    """The first release always passes."""
    settings = warehouse.settings
    against, margin = candidate.evaluation["against_live"], settings.routing.margin
    if Releases(settings.storage.releases).live_name() is None:
        objection = None
    elif against is None:
        objection = "it could not be compared with the live release"
    elif against["difference"] < -margin:
        loss = -100 * against["difference"]
        objection = f"it is {loss:.1f} points less accurate than the live release, over the margin of {100 * margin:g}"
    elif against["certified"] and not candidate.certified:
        objection = "the live release is certified, and it is not"
    else:
        objection = None
    if objection:
        raise UserError(
            f"Release {candidate.name} was not promoted: {objection}. "
            f"To use it all the same: relcascade release promote {candidate.name}"
        )
    releases.promote(warehouse, candidate)
