"""Learn-then-Test: the fitting queries put candidates in order, and the certifying queries test them in it.

Testing stops at the first failure. A false promise then needs the first false candidate to pass, so the
whole search errs no more often than one test does.
"""

import math
from itertools import takewhile

from relcascade.cascade.bounds import allowance, lower_bound
from relcascade.cascade.frontier import Candidate, candidates, frontier, largest_alone
from relcascade.cascade.policy import Policy
from relcascade.cascade.sample import Sample
from relcascade.config.stages import Routing
from relcascade.errors import UserError
from relcascade.section import Section

_MOST_LABELS = 10_000_000


class Certificate(Section):
    margin: float | None  # the promised greatest loss of accuracy against the largest stage
    cost_budget: float | None  # or the promised greatest relative cost
    confidence: float
    passed: bool
    # Where nothing passed: certifying labels that would likely let a cheaper policy pass.
    labels_needed: int | None = None


def _certificate(goal: Routing, passed: bool, labels_needed: int | None = None) -> Certificate:
    margin = None if goal.cost_budget else goal.margin
    return Certificate(
        margin=margin,
        cost_budget=goal.cost_budget,
        confidence=goal.confidence,
        passed=passed,
        labels_needed=labels_needed,
    )


def meets(policy: Policy, certify: Sample, goal: Routing) -> bool:
    routed = policy.route(certify.probabilities)
    if goal.cost_budget:
        spent, most = policy.spent(routed, certify.costs), certify.costs[list(policy.stages)].sum()
        bound = -lower_bound(-spent / most, certify.queries, goal.confidence) * most  # It takes a range of 1.
        return bool(min(bound, most) <= goal.cost_budget)
    differences = (routed.grade == certify.grades).astype(float) - certify.largest_right
    return lower_bound(differences, certify.queries, goal.confidence) >= -goal.margin


def certify_one(policy: Policy, certify: Sample, goal: Routing) -> Certificate:
    """For a policy that was fixed without a look at the certifying queries."""
    return _certificate(goal, meets(policy, certify, goal))


def certified_policy(fit: Sample, certify: Sample, goal: Routing) -> tuple[Policy, Certificate]:
    """The cheapest policy that provably keeps the margin, or the most accurate that keeps the budget."""
    options = candidates(fit)
    if goal.cost_budget:
        sequence = frontier(options, lambda candidate: candidate.difference)
    else:
        options = [candidate for candidate in options if candidate.cost < 1]
        # The surest to pass goes first; each later one is cheaper and less sure.
        sequence = frontier(options, lambda candidate: _odds(candidate, certify, goal, 1))[::-1]
    passing = list(takewhile(lambda candidate: meets(candidate.policy, certify, goal), sequence))
    if passing:
        return passing[-1].policy, _certificate(goal, True)
    if goal.cost_budget:
        raise UserError(
            f"No policy keeps routing.cost_budget = {goal.cost_budget:g}: the cheapest stage alone costs "
            f"{fit.costs.min():.2f} of the largest. Raise the budget, or add a cheaper stage."
        )
    if not options:  # No stage is cheaper than the largest, which keeps any margin.
        return largest_alone(fit), _certificate(goal, True)
    return largest_alone(fit), _certificate(goal, False, _labels_needed(options, certify, goal))


def _odds(candidate: Candidate, certify: Sample, goal: Routing, growth: float) -> float:
    """Predicted room under the margin, over the test's allowance, with `growth` times the labels. 1 is even."""
    error = math.sqrt(candidate.variance / (len(certify) * growth))
    queries = math.ceil(certify.query_count * growth)
    return (candidate.difference + goal.margin) / allowance(error, queries, goal.confidence)


def _labels_needed(options: list[Candidate], certify: Sample, goal: Routing) -> int | None:
    """None if no candidate is predicted to keep the margin, however many labels there are."""
    growth = 1.25
    while growth * len(certify) <= _MOST_LABELS:
        # More than even odds, since the prediction itself is noisy.
        if any(_odds(candidate, certify, goal, growth) >= 1.5 for candidate in options):
            return math.ceil((growth - 1) * len(certify))
        growth *= 1.1
    return None
