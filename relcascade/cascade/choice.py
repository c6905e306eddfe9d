"""Chooses the routing policy that the settings ask for, and fits it to held-out labels."""

from collections.abc import Sequence

from relcascade.cascade.certificate import Certificate, certified_policy, meets_goal
from relcascade.cascade.fitting import Method, fit_calibrators, fit_ensemble, fit_inverse_temperature
from relcascade.cascade.policy import Policy
from relcascade.cascade.rules import PaperRule
from relcascade.cascade.sample import Sample
from relcascade.cascade.thresholds import best_within, cheapest, paper_thresholds, sweep
from relcascade.config.stages import Routing


def paper_policy(fit: Sample, tune: Sample, margin: float, fixed: Sequence[float | None]) -> Policy:
    """The paper's rule. Where `fixed` is None, it takes the cheapest thresholds that lose half the margin on `tune`.

    It allows only half, because the cheapest thresholds that pass on a sample were probably lucky on that sample.
    """
    calibrators, stages = fit_calibrators(fit), tuple(range(len(fit.costs)))
    point = cheapest(sweep(tune, calibrators, fixed), tune.largest_right.mean() - margin / 2)
    rule = PaperRule(calibrators=calibrators, thresholds=point.thresholds)
    ensembles = tuple(fit_ensemble(fit.probabilities[:, : stage + 1], fit.grades) for stage in stages)
    return calibrated_at_exits(Policy(stages=stages, ensembles=ensembles, rule=rule), fit.joined(tune))


def recalibrated(policy: Policy, method: Method, fit: Sample, tune: Sample) -> Policy:
    """The paper's rule with another calibration method, at the most accurate thresholds within `policy`'s cost."""
    calibrators = fit_calibrators(fit, method)
    cost = policy.cost_per_pair(policy.route(tune.probabilities), tune.costs).mean()
    point = best_within(sweep(tune, calibrators, [None] * len(calibrators)), cost)
    return policy.model_copy(update={"rule": PaperRule(calibrators=calibrators, thresholds=point.thresholds)})


def calibrated_at_exits(policy: Policy, labels: Sample) -> Policy:
    """Fits a temperature for each exit, because an ensemble is fitted on all pairs and an exit gets only some of them.

    Temperatures change no grade and no route, so fitting them on the certifying queries leaves the certificate valid.
    """
    routed = policy.route(labels.probabilities)
    grades, exits = labels.grades, policy.exits(routed)
    leaving = (exits == each for each in (*policy.stages, -1))
    fitted = [fit_inverse_temperature(routed.calibrated[rows], routed.grade[rows], grades[rows]) for rows in leaving]
    return policy.model_copy(update={"inverse_temperatures": tuple(fitted)})


def choose_policy(
    fit: Sample, certify: Sample, routing: Routing, thresholds: Sequence[float | None]
) -> tuple[Policy, Certificate | None]:
    """Tuned thresholds get no certificate, because the queries that chose them can't also test them."""
    if routing.uses_gain_rule(thresholds):
        policy, certificate = certified_policy(fit, certify, routing)
        return calibrated_at_exits(policy, fit.joined(certify).labelled), certificate
    if routing.policy == "paper_fixed":
        papers = paper_thresholds(len(thresholds))
        thresholds = [paper if own is None else own for own, paper in zip(thresholds, papers, strict=True)]
    fit, certify, goal = fit.labelled, certify.labelled, routing.model_copy(update={"margin": routing.allowed_loss})
    policy = paper_policy(fit, certify, goal.allowed_loss, thresholds)
    if None in thresholds:
        return policy, None
    return policy, Certificate.for_goal(goal, meets_goal(policy, certify, goal))
