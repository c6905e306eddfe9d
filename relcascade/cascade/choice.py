"""From the settings and held-out labels to a policy."""

from collections.abc import Sequence

import numpy as np

from relcascade.cascade.certificate import Certificate, certified_policy, certify_one
from relcascade.cascade.fitting import Method, fit_calibrators, fit_pools, fit_sharpness
from relcascade.cascade.policy import Policy
from relcascade.cascade.rules import PaperRule
from relcascade.cascade.sample import Sample
from relcascade.cascade.thresholds import best_within, cheapest, paper_thresholds, sweep
from relcascade.config.stages import Routing


def paper_policy(fit: Sample, tune: Sample, margin: float, fixed: Sequence[float | None]) -> Policy:
    """Thresholds that are not fixed are the cheapest that keep half the margin on `tune`.

    Half, because the cheapest point that passes on a sample is likely to have been lucky there.
    """
    calibrators = fit_calibrators(fit)
    point = cheapest(sweep(tune, calibrators, fixed), tune.largest_right.mean() - margin / 2)
    rule = PaperRule(calibrators=calibrators, thresholds=point.thresholds)
    return calibrated_at_exits(Policy(stages=tuple(range(len(fit.costs))), pools=fit_pools(fit), rule=rule), fit, tune)


def recalibrated(policy: Policy, method: Method, fit: Sample, tune: Sample) -> Policy:
    """The paper's rule under another calibration method, at its best for no more than the policy's cost."""
    calibrators = fit_calibrators(fit, method)
    cost = policy.spent(policy.route(tune.probabilities), tune.costs).mean()
    point = best_within(sweep(tune, calibrators, [None] * len(calibrators)), cost)
    return policy.model_copy(update={"rule": PaperRule(calibrators=calibrators, thresholds=point.thresholds)})


def calibrated_at_exits(policy: Policy, *samples: Sample) -> Policy:
    """A pool is fitted on all rows, and routing picks out the sure ones, so each exit needs a correction of its own.

    It changes no grade and no route, so it may use the certifying queries too.
    """
    routed = policy.route(np.concatenate([sample.probabilities for sample in samples]))
    grades, exits = np.concatenate([sample.grades for sample in samples]), policy.exits(routed)
    leaving = (exits == each for each in (*policy.stages, -1))
    sharpness = [fit_sharpness(routed.calibrated[rows], routed.grade[rows], grades[rows]) for rows in leaving]
    return policy.model_copy(update={"sharpness": tuple(sharpness)})


def choose_policy(
    fit: Sample, certify: Sample, routing: Routing, thresholds: Sequence[float | None]
) -> tuple[Policy, Certificate | None]:
    """There is no certificate for tuned thresholds: the queries that picked them can't also vouch for them."""
    if routing.policy is None and all(threshold is None for threshold in thresholds):
        policy, certificate = certified_policy(fit, certify, routing)
        return calibrated_at_exits(policy, fit, certify), certificate
    if routing.policy == "paper_fixed":
        papers = paper_thresholds(len(thresholds))
        thresholds = [paper if own is None else own for own, paper in zip(thresholds, papers, strict=True)]
    policy = paper_policy(fit, certify, routing.margin, thresholds)
    return policy, None if None in thresholds else certify_one(policy, certify, routing)
