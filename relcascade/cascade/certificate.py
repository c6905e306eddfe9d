"""Certifies that a policy meets its accuracy or cost goal, by fixed-sequence testing (Learn-then-Test).

The fitting queries put the candidate policies in order, and the certifying queries test them until one fails. To
certify a bad policy, the first bad one in that order must pass. So the whole search errs no more often than one test.
"""

import math
from itertools import takewhile

import numpy as np

from relcascade.cascade.bounds import lower_bound, margin_of_error
from relcascade.cascade.calibrators import Ensemble, probability_of
from relcascade.cascade.fitting import Ensembles, cautious_ensemble
from relcascade.cascade.frontier import Candidate, candidates, frontier, largest_alone
from relcascade.cascade.policy import Policy
from relcascade.cascade.sample import Sample
from relcascade.config.stages import Routing
from relcascade.errors import UserError
from relcascade.section import Section

_MAX_PAIRS = 10_000_000


class Certificate(Section):
    """Exactly one of the three goals is set."""

    expected_margin: float | None = None  # the accuracy that may be lost, by the stages' calibrated probabilities
    margin: float | None = None  # the accuracy that may be lost, by the labels
    cost_budget: float | None = None  # the share of the largest stage's cost that may be spent
    confidence: float
    passed: bool
    labels_needed: int | None = None  # After a failure: how many more certifying pairs would probably be enough.

    @classmethod
    def for_goal(cls, goal: Routing, passed: bool, labels_needed: int | None = None) -> "Certificate":
        target = goal.model_dump(include={goal.kind})
        return cls(**target, confidence=goal.confidence, passed=passed, labels_needed=labels_needed)


def meets_goal(policy: Policy, certify: Sample, goal: Routing, judge: Ensemble | None = None) -> bool:
    """Tests one policy. The test is valid only if the policy was chosen without looking at the certifying queries.

    Accuracy is counted on the labels or, given a `judge`, expected from its probabilities.
    """
    routed = policy.route(certify.probabilities)
    if goal.cost_budget:
        costs, max_cost = policy.cost_per_pair(routed, certify.costs), certify.costs[list(policy.stages)].sum()
        # `lower_bound` needs values within a range of 1. Negating them turns it into an upper bound.
        upper_bound = -lower_bound(-costs / max_cost, certify.queries, goal.confidence) * max_cost
        return bool(min(upper_bound, max_cost) <= goal.cost_budget)
    truth = judge(certify.probabilities) if judge else np.eye(certify.probabilities.shape[2])[certify.grades]
    differences = probability_of(truth, routed.grade) - probability_of(truth, certify.largest_grades)
    worst = max(np.ptp(truth, axis=1).mean(), 1e-9)  # This is what giving every pair its least likely grade would lose.
    return lower_bound(differences / worst, certify.queries, goal.confidence) * worst >= -goal.allowed_loss


def certified_policy(fit: Sample, certify: Sample, goal: Routing) -> tuple[Policy, Certificate]:
    """The cheapest policy that passes the test of the margin or, given a cost budget, the most accurate within it."""
    if goal.kind == "margin":
        fit, certify = fit.labelled, certify.labelled
    # The other two tests count no label, so every held-out label can go to calibrating the stages.
    labels = fit if goal.kind == "margin" else fit.joined(certify).labelled
    ensembles = Ensembles(labels)
    judge = cautious_ensemble(ensembles, goal.confidence) if goal.kind == "expected_margin" else None
    options = candidates(fit, ensembles, judge)
    if goal.cost_budget:
        sequence = frontier(options, lambda candidate: candidate.difference)
    else:
        options = [candidate for candidate in options if candidate.cost < 1]
        # The candidate most likely to pass is tested first. Each later one is cheaper, and less likely to pass.
        sequence = frontier(options, lambda candidate: _predicted_slack(candidate, certify, goal, 1))[::-1]
    passing = list(takewhile(lambda candidate: meets_goal(candidate.policy, certify, goal, judge), sequence))
    if passing:
        return passing[-1].policy, Certificate.for_goal(goal, True)
    if goal.cost_budget:
        raise UserError(
            f"No policy stays within routing.cost_budget = {goal.cost_budget:g}: the cheapest stage alone costs "
            f"{fit.costs.min():.2f} of the largest. Raise the budget, or add a cheaper stage."
        )
    if not options:  # The largest stage is also the cheapest, and it loses no accuracy against itself.
        return largest_alone(labels), Certificate.for_goal(goal, True)
    return largest_alone(labels), Certificate.for_goal(goal, False, _pairs_needed(options, certify, goal))


def _predicted_slack(candidate: Candidate, certify: Sample, goal: Routing, growth: float) -> float:
    """The predicted room within the margin over the margin of error, with `growth` times the pairs. 1 is a toss-up."""
    error = math.sqrt(candidate.variance / (len(certify) * growth))
    queries = math.ceil(certify.query_count * growth)
    return (candidate.difference + goal.allowed_loss) / margin_of_error(error, queries, goal.confidence)


def _pairs_needed(options: list[Candidate], certify: Sample, goal: Routing) -> int | None:
    """How many more certifying pairs would let some candidate pass, or None if no number of them would."""
    growth = 1.25
    while growth * len(certify) <= _MAX_PAIRS:
        # We ask for 1.5 and not 1, because the prediction itself is noisy.
        if any(_predicted_slack(candidate, certify, goal, growth) >= 1.5 for candidate in options):
            return math.ceil((growth - 1) * len(certify))
        growth *= 1.1
    return None
