"""Certifies that a policy meets its accuracy or cost goal, by fixed-sequence testing (Learn-then-Test).

The fitting queries put the candidate policies in order, and the certifying queries test them until one fails. To
certify a bad policy, the first bad one in that order must pass. So the whole search errs no more often than one test.
"""

import math
from itertools import takewhile

from relcascade.cascade.bounds import lower_bound, margin_of_error
from relcascade.cascade.frontier import Candidate, candidates, frontier, largest_alone
from relcascade.cascade.policy import Policy
from relcascade.cascade.sample import Sample
from relcascade.config.stages import Routing
from relcascade.errors import UserError
from relcascade.section import Section

_MAX_LABELS = 10_000_000


class Certificate(Section):
    margin: float | None  # The goal is either to lose at most this much accuracy against the largest stage,
    cost_budget: float | None  # or to cost at most this share of the largest stage.
    confidence: float
    passed: bool
    labels_needed: int | None = None  # After a failure: how many more certifying labels would probably be enough.

    @classmethod
    def for_goal(cls, goal: Routing, passed: bool, labels_needed: int | None = None) -> "Certificate":
        targets = {"margin": None if goal.cost_budget else goal.margin, "cost_budget": goal.cost_budget}
        return cls(**targets, confidence=goal.confidence, passed=passed, labels_needed=labels_needed)


def meets_goal(policy: Policy, certify: Sample, goal: Routing) -> bool:
    """Tests one policy. The test is valid only if the policy was chosen without looking at the certifying queries."""
    routed = policy.route(certify.probabilities)
    if goal.cost_budget:
        costs, max_cost = policy.cost_per_pair(routed, certify.costs), certify.costs[list(policy.stages)].sum()
        # `lower_bound` needs values within a range of 1. Negating them turns it into an upper bound.
        upper_bound = -lower_bound(-costs / max_cost, certify.queries, goal.confidence) * max_cost
        return bool(min(upper_bound, max_cost) <= goal.cost_budget)
    differences = (routed.grade == certify.grades).astype(float) - certify.largest_right
    return lower_bound(differences, certify.queries, goal.confidence) >= -goal.margin


def certified_policy(fit: Sample, certify: Sample, goal: Routing) -> tuple[Policy, Certificate]:
    """The cheapest policy that passes the test of the margin or, given a cost budget, the most accurate within it."""
    options = candidates(fit)
    if goal.cost_budget:
        sequence = frontier(options, lambda candidate: candidate.difference)
    else:
        options = [candidate for candidate in options if candidate.cost < 1]
        # The candidate most likely to pass is tested first. Each later one is cheaper, and less likely to pass.
        sequence = frontier(options, lambda candidate: _predicted_slack(candidate, certify, goal, 1))[::-1]
    passing = list(takewhile(lambda candidate: meets_goal(candidate.policy, certify, goal), sequence))
    if passing:
        return passing[-1].policy, Certificate.for_goal(goal, True)
    if goal.cost_budget:
        raise UserError(
            f"No policy stays within routing.cost_budget = {goal.cost_budget:g}: the cheapest stage alone costs "
            f"{fit.costs.min():.2f} of the largest. Raise the budget, or add a cheaper stage."
        )
    if not options:  # The largest stage is also the cheapest, and it loses no accuracy against itself.
        return largest_alone(fit), Certificate.for_goal(goal, True)
    return largest_alone(fit), Certificate.for_goal(goal, False, _labels_needed(options, certify, goal))


def _predicted_slack(candidate: Candidate, certify: Sample, goal: Routing, growth: float) -> float:
    """The predicted room within the margin over the margin of error, with `growth` times the labels. 1 is a toss-up."""
    error = math.sqrt(candidate.variance / (len(certify) * growth))
    queries = math.ceil(certify.query_count * growth)
    return (candidate.difference + goal.margin) / margin_of_error(error, queries, goal.confidence)


def _labels_needed(options: list[Candidate], certify: Sample, goal: Routing) -> int | None:
    """How many more certifying labels would let some candidate pass, or None if no number of labels would."""
    growth = 1.25
    while growth * len(certify) <= _MAX_LABELS:
        # We ask for 1.5 and not 1, because the prediction itself is noisy.
        if any(_predicted_slack(candidate, certify, goal, growth) >= 1.5 for candidate in options):
            return math.ceil((growth - 1) * len(certify))
        growth *= 1.1
    return None
