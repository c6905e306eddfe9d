"""Builds a release from the trained stages and the held-out labels, and compares it with the live release."""

import logging

import numpy as np
import pandas as pd

from relcascade.cascade.choice import choose_policy
from relcascade.cascade.figures import Bootstrap, Figures, describe, with_intervals
from relcascade.cascade.folds import cross_fitted, label
from relcascade.cascade.policy import Policy
from relcascade.cascade.sample import UNLABELLED
from relcascade.config.stages import Routing
from relcascade.errors import UserError
from relcascade.models.card import Card
from relcascade.release import Release, ReleasedStage, Releases
from relcascade.scoring.pairs import score_pairs
from relcascade.scoring.probes import REFERENCE_PAIRS
from relcascade.scoring.stage_models import released_model, usable_release
from relcascade.training.held_out import HELD_OUT, MIN_LABELS, held_out, held_out_under
from relcascade.training.promote import promote, record_event
from relcascade.warehouse.store import Warehouse

log = logging.getLogger(__name__)

_ONE_SIDED = 1.645 / 1.96  # from half of a 95% interval to the distance of a one-sided 95% bound


def build_release(warehouse: Warehouse, from_live: bool = False) -> Release:
    """Uses the latest trained models, or the live release's if `from_live`.

    It is measured on the certifying labels or, if the certificate counts none, on all held-out labels by cross-fitting.
    """
    settings, models = warehouse.settings, []
    if from_live:
        live = usable_release(settings)
        models = [released_model(settings, live, stage) for stage in live.trained_stages]
    labels = held_out(warehouse, models)
    fit, certify = (labels.sample.take(labels.rows(split)) for split in HELD_OUT)
    thresholds = [model.stage.threshold for model in labels.models]
    policy, certificate = choose_policy(fit, certify, settings.routing, thresholds)
    on_labels = settings.routing.tests_on_labels(thresholds)
    rows = labels.rows(*(["certify"] if on_labels else HELD_OUT)) & (labels.sample.grades != UNLABELLED)
    measured = labels.sample.take(rows)
    predictions = label(policy, measured) if on_labels else cross_fitted(policy, measured)
    bootstrap = Bootstrap(measured.grades, measured.queries, settings.scale.size)
    names = [model.stage.name for model in labels.models]
    traffic = label(policy, certify), Bootstrap(certify.grades, certify.queries, settings.scale.size)
    evaluation = describe(predictions, measured, names, bootstrap, traffic) | {
        "llm": labels.llm,
        "certify_queries": certify.query_count,
        "certify_share": settings.labels.split.certify,
        "largest_accuracy": float(measured.largest_right.mean()),
        "certificate": certificate and certificate.model_dump(),
        # The live release was probably fitted on these labels too, so neither side is cross-fitted here.
        "against_live": against_live(warehouse, labels.inputs[rows], label(policy, measured).grade),
    }
    stages = [
        ReleasedStage(
            name=model.stage.name,
            model_version=model.version,
            precision=model.precision,
            seconds_per_pair=probe.seconds_per_pair,
            relative_cost=cost,
            dollars_per_pair=probe.dollars_per_pair,
            # A NaN can't be stored, and then `doctor` has nothing to compare with.
            reference=probe.reference.astype(float).round(6).tolist() if np.isfinite(probe.reference).all() else (),
        )
        for model, probe, cost in zip(labels.models, labels.probes, certify.costs, strict=True)
    ]
    draft = Release(
        template=settings.template,
        scale=settings.scale,
        trained_stages=stages,
        policy=policy.model_dump(),
        evaluation=evaluation,
        reference_pairs=REFERENCE_PAIRS,
    )
    folders = {model.stage.name: model.location for model in labels.models}
    release = Releases(settings.storage.releases).add(draft, folders)
    record_event(warehouse, release, "build")
    return release


def against_live(warehouse: Warehouse, inputs: pd.DataFrame, grades: np.ndarray) -> Figures | None:
    """The new release's accuracy minus the live one's, on the pairs that neither trained on. None if it is unknown."""
    settings = warehouse.settings
    if Releases(settings.storage.releases).live_name() is None:
        return None
    try:
        live = usable_release(settings)
    except UserError as error:
        log.warning("The new release is not compared with the live one, because the live one can't run. %s", error)
        return None
    models = [released_model(settings, live, stage) for stage in live.stages]
    if (split := Card.load(models[0].location).split) != settings.labels.split:
        unseen = held_out_under(warehouse, split, inputs["query"])
        inputs, grades = inputs[unseen], grades[unseen]
        log.info("labels.split has changed, so the releases are compared on %d pairs that both held out.", len(inputs))
        if len(inputs) < MIN_LABELS:
            return None
    policy = Policy.model_validate(live.policy | {"stages": range(len(models))})
    truth = inputs["grade"].to_numpy()
    right, live_right = grades == truth, policy.route(score_pairs(warehouse, models, inputs)).grade == truth
    bootstrap = Bootstrap(truth, pd.factorize(inputs["query"])[0], settings.scale.size)
    return {
        "release": live.name,
        "pairs": len(inputs),
        "certified": live.certified,
        **with_intervals({"difference": bootstrap.mean(right.astype(float) - live_right)}),
    }


def promote_if_it_passes(warehouse: Warehouse, candidate: Release) -> None:
    """Makes the release live, unless it is no better than guessing or is worse than the live one."""

    def approve(live: str | None) -> None:
        if reason := _no_better_than_guessing(candidate) or (
            live and _worse(candidate, live, warehouse.settings.routing)
        ):
            raise UserError(
                f"Release {candidate.name} was not promoted, because {reason}. "
                f"To make it live anyway, run: relcascade release promote {candidate.name}"
            )

    promote(warehouse, candidate, approve)


def _no_better_than_guessing(candidate: Release) -> str | None:
    """Any way of guessing has a kappa of 0. Accuracy would not do, since the commonest grade can be hard to beat."""
    kappa, interval = candidate.evaluation["kappa"], candidate.evaluation["kappa_interval"]
    if kappa is not None and kappa > (interval[1] - kappa) * _ONE_SIDED:
        return None
    return (
        f"{candidate.evaluation['pairs']:,} held-out labels don't show that it is better than guessing. "
        "Import more labels, or raise the largest stage's training.epochs"
    )


def _worse(candidate: Release, live: str, routing: Routing) -> str | None:
    margin = routing.allowed_loss
    if (against := candidate.evaluation["against_live"]) is None:
        return "it could not be compared with the live release"
    if against["release"] != live:
        return f"it was compared with {against['release']}, and {live} has become live since. Calibrate again"
    if (loss := -against["difference"]) > margin:
        return f"it is {100 * loss:.1f} points less accurate than the live release, and the margin is {100 * margin:g}"
    return "only the live release is certified" if against["certified"] and not candidate.certified else None
