"""Builds candidate policies for the gain rule, and predicts the cost and accuracy of each from the fitting queries."""

from collections.abc import Callable, Sequence
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import Ridge

from relcascade.cascade.calibrators import Ensemble, probability_of
from relcascade.cascade.fitting import Ensembles, fit_ensemble
from relcascade.cascade.policy import Policy
from relcascade.cascade.rules import GainRule, uncertainty_features
from relcascade.cascade.sample import Sample

_MAX_SUBSET_SIZE = 3
# The steps are finest where few pairs are deferred, because there each one adds most to the cost in proportion.
_DEFERRED_SHARES = np.array([1, 2.5, 5, 7.5, 10, 15, 20, 25, 30, 35, 40, 45, 50, 60, 70, 80, 90]) / 100


class Candidate(NamedTuple):
    policy: Policy
    cost: float
    difference: float  # the predicted accuracy minus that of the largest stage alone
    variance: float  # the variance of that difference for one pair


def largest_alone(labels: Sample) -> Policy:
    """The policy that runs only the largest stage. It has no bias, so it gives exactly the stage's own grades."""
    last = len(labels.costs) - 1
    ensemble = fit_ensemble(labels.probabilities[:, last:], labels.grades, allow_bias=False)
    return Policy(stages=(last,), ensembles=(ensemble,), rule=GainRule())


def candidates(fit: Sample, fitted: Ensembles, judge: Ensemble | None = None) -> list[Candidate]:
    """One candidate for each subset of the stages and each of a range of thresholds.

    Accuracy is predicted from the probabilities of `judge`, or else from the ensemble of all stages. One label for each
    pair is so noisy that counting correct grades would pick the luckiest candidate, not the best.
    """
    all_stages = tuple(range(len(fit.costs)))
    reference = (judge or fitted.of(all_stages))(fit.probabilities)
    subsets = {subset for size in range(1, _MAX_SUBSET_SIZE + 1) for subset in combinations(all_stages, size)}
    found = []
    for stages in sorted({*subsets, all_stages}):
        ensembles = tuple(fitted.of(stages[:depth]) for depth in range(1, len(stages) + 1))
        combined = [each(fit.probabilities[:, stages[: depth + 1]]) for depth, each in enumerate(ensembles)]
        for rule in _gain_rules(combined, fit.costs[list(stages)], reference):
            found.append(_predict(Policy(stages=stages, ensembles=ensembles, rule=rule), fit, reference, bool(judge)))
    return found


def _gain_rules(combined: Sequence[np.ndarray], costs: np.ndarray, reference: np.ndarray) -> list[GainRule]:
    """Each rule defers a pair if the next stage's predicted gain in accuracy, per unit of cost, exceeds one rate."""
    if len(combined) == 1:
        return [GainRule()]
    predictors, rates = [], set()
    for (now, following), cost in zip(pairwise(combined), costs[1:], strict=True):
        gain = probability_of(reference, following.argmax(axis=1)) - probability_of(reference, now.argmax(axis=1))
        features = uncertainty_features(now)
        predictors.append(Ridge(alpha=0.1, fit_intercept=False).fit(features, gain).coef_.tolist())
        rates.update(np.quantile(features @ predictors[-1] / cost, 1 - _DEFERRED_SHARES))
    return [GainRule(predictors=tuple(predictors), thresholds=(rate * costs[1:]).tolist()) for rate in sorted(rates)]


def _predict(policy: Policy, fit: Sample, reference: np.ndarray, is_judge: bool) -> Candidate:
    """If `reference` will itself judge the policy, the test has none of the noise that labels would add."""
    routed = policy.route(fit.probabilities)
    cascade, largest = probability_of(reference, routed.grade), probability_of(reference, fit.largest_grades)
    squares = (cascade - largest) ** 2 if is_judge else (routed.grade != fit.largest_grades) * (cascade + largest)
    return Candidate(policy, policy.cost_per_pair(routed, fit.costs).mean(), (cascade - largest).mean(), squares.mean())


def frontier(options: Sequence[Candidate], score: Callable[[Candidate], float]) -> list[Candidate]:
    """The Pareto frontier, cheapest first: the candidates that score higher than every cheaper one."""
    best: list[Candidate] = []
    for candidate in sorted(options, key=lambda candidate: (candidate.cost, -score(candidate))):
        if not best or score(candidate) > score(best[-1]):
            best.append(candidate)
    return best
