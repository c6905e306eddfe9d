"""From trained stages and held-out labels to a live release."""

from datetime import UTC, datetime

import numpy as np

from relcascade.cascade.calibration import per_class_isotonic
from relcascade.cascade.policy import Policy, route
from relcascade.cascade.thresholds import cheapest, sweep
from relcascade.release import Release, Releases
from relcascade.steps.held_out import held_out, trained_folder
from relcascade.warehouse.lasting import RELEASES
from relcascade.warehouse.store import Warehouse


def calibrate(warehouse: Warehouse) -> Release:
    settings = warehouse.settings
    labels = held_out(warehouse)
    fit, certify = labels.split("fit"), labels.split("certify")
    calibrators = [per_class_isotonic(stage, fit.grades) for stage in fit.probabilities.swapaxes(0, 1)]
    confidences = np.stack([c.confidence(certify.probabilities[:, s]) for s, c in enumerate(calibrators)], axis=1)
    points = sweep(certify, confidences, labels.costs, [stage.threshold for stage in settings.stages])
    point = cheapest(points, certify.largest_right.mean() - settings.routing.margin)
    policy = Policy(calibrators=calibrators, thresholds=point.thresholds)
    routed = route(policy, certify.probabilities)
    figures = {
        "accuracy": float((routed.grade == certify.grades).mean()),
        "largest_accuracy": float(certify.largest_right.mean()),
        "relative_cost": float(labels.costs.cumsum()[routed.depth - 1].mean()),
    }
    draft = Release(
        template=settings.template,
        scale=settings.scale,
        stages=labels.stages,
        policy=policy.model_dump(),
        evaluation=figures,
    )
    releases = Releases(settings.storage.releases)
    release = releases.add(draft, {stage.name: trained_folder(settings, stage) for stage in settings.stages})
    releases.make_live(release)
    events = [
        {"release": release.name, "event": e, "happened_at": datetime.now(UTC), **figures} for e in ("build", "promote")
    ]
    warehouse.append(RELEASES, warehouse.rows(RELEASES, events))
    return release
