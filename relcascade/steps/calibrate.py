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


def build_release(warehouse: Warehouse) -> Release:
    """Its figures are those of the certifying queries."""
    settings, labels = warehouse.settings, held_out(warehouse)
    fit, certify = (labels.sample.take(labels.rows(split)) for split in ("fit", "certify"))
    policy, certificate = choose_policy(fit, certify, settings.routing, [stage.threshold for stage in settings.stages])
    labelled, bootstrap = label(policy, certify), Bootstrap(certify.grades, certify.queries, settings.scale.size)
    names = [stage.name for stage in settings.stages]
    evaluation = describe(labelled, certify, names, bootstrap) | {
        "largest_accuracy": float(certify.largest_right.mean()),
        "certificate": certificate and certificate.model_dump(),
        "against_live": _against_live(warehouse, labels, labelled.grade == certify.grades, bootstrap),
    }
    models = [labels.models[number] for number in policy.stages]
    stages = [
        ReleasedStage(
            name=model.stage.name,
            model_version=model.version,
            precision=model.precision,
            seconds_per_pair=labels.seconds[number],
            relative_cost=certify.costs[number],
        )
        for number, model in zip(policy.stages, models, strict=True)
    ]
    draft = Release(
        template=settings.template,
        scale=settings.scale,
        stages=stages,
        policy=policy.model_dump(),
        evaluation=evaluation,
    )
    release = Releases(settings.storage.releases).add(draft, {model.stage.name: model.folder for model in models})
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
    models = [released_model(settings, live, index) for index in range(len(live.stages))]
    policy = Policy.model_validate(live.policy | {"stages": range(len(models))})
    live_right = policy.route(probabilities(warehouse, models, inputs)).grade == inputs["grade"].to_numpy()
    return {"release": live.name, **with_intervals({"difference": bootstrap.mean(right.astype(float) - live_right)})}


def promote_if_it_passes(warehouse: Warehouse, candidate: Release) -> None:
    against, margin = candidate.evaluation["against_live"], warehouse.settings.routing.margin
    if against and against["difference"] < -margin:
        raise UserError(
            f"Release {candidate.name} was not promoted: it is {-100 * against['difference']:.1f} points less accurate "
            f"than the live {against['release']}, and routing.margin allows {100 * margin:g}. "
            f"To use it all the same: relcascade release promote {candidate.name}"
        )
    releases.promote(warehouse, candidate)
