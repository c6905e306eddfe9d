"""Candidate policies under the gain rule, with what the fitting queries predict of each."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations, pairwise

import numpy as np
from sklearn.linear_model import Ridge

from relcascade.cascade.calibrators import Pool, chance_of
from relcascade.cascade.fitting import fit_pool
from relcascade.cascade.policy import Policy
from relcascade.cascade.rules import GainRule, doubt_features
from relcascade.cascade.sample import Sample

_MOST_STAGES_IN_A_SUBSET = 3
_DEFERRED_SHARES = np.linspace(0.05, 0.95, 19)


@dataclass(frozen=True)
class Candidate:
    policy: Policy
    cost: float
    difference: float  # the predicted accuracy, less that of the largest stage alone
    variance: float  # of that difference, for one pair


def largest_alone(fit: Sample) -> Policy:
    """Its pool has no bias, so its grades are exactly the largest stage's."""
    last = len(fit.costs) - 1
    return Policy(
        stages=(last,), pools=(fit_pool(fit.probabilities[:, last:], fit.grades, allow_bias=False),), rule=GainRule()
    )


def candidates(fit: Sample) -> list[Candidate]:
    """Every choice of stages, each at a range of prices for accuracy.

    Accuracy is predicted from the pool of all stages and not counted against the labels: one label in a
    pair is so noisy that counting would pick the luckiest candidate in place of the best.
    """
    everything = tuple(range(len(fit.costs)))
    pool = cache(lambda stages: fit_pool(fit.probabilities[:, stages], fit.grades))
    truth = pool(everything)(fit.probabilities)
    subsets = {s for size in range(1, _MOST_STAGES_IN_A_SUBSET + 1) for s in combinations(everything, size)}
    found = []
    for stages in sorted({*subsets, everything}):
        pools = tuple(pool(stages[:depth]) for depth in range(1, len(stages) + 1))
        for rule in _rules(fit.only(stages), pools, truth):
            found.append(_predict(Policy(stages=stages, pools=pools, rule=rule), fit, truth))
    return found


def _rules(fit: Sample, pools: Sequence[Pool], truth: np.ndarray) -> Iterator[GainRule]:
    """One price sets every threshold: a stage is worth visiting if its gain exceeds the price times its cost."""
    if len(pools) == 1:
        yield GainRule()
        return
    pooled = [pool(fit.probabilities[:, : depth + 1]) for depth, pool in enumerate(pools)]
    predictors = []
    for now, following in pairwise(pooled):
        gain = chance_of(truth, following.argmax(axis=1)) - chance_of(truth, now.argmax(axis=1))
        predictors.append(Ridge(alpha=0.1, fit_intercept=False).fit(doubt_features(now), gain).coef_.tolist())
    first_returns = doubt_features(pooled[0]) @ predictors[0] / fit.costs[1]
    for price in np.unique(np.quantile(first_returns, _DEFERRED_SHARES)):
        yield GainRule(predictors=tuple(predictors), thresholds=(price * fit.costs[1:]).tolist())


def _predict(policy: Policy, fit: Sample, truth: np.ndarray) -> Candidate:
    routed = policy.route(fit.probabilities)
    ours, theirs = chance_of(truth, routed.grade), chance_of(truth, fit.largest_grades)
    variance = np.mean((routed.grade != fit.largest_grades) * (ours + theirs))
    return Candidate(
        policy, float(policy.spent(routed, fit.costs).mean()), float(np.mean(ours - theirs)), float(variance)
    )


def frontier(options: Sequence[Candidate], merit: Callable[[Candidate], float]) -> list[Candidate]:
    """From the cheapest up, those whose merit exceeds that of every cheaper one."""
    kept: list[Candidate] = []
    for candidate in sorted(options, key=lambda candidate: (candidate.cost, -merit(candidate))):
        if not kept or merit(candidate) > merit(kept[-1]):
            kept.append(candidate)
    return kept
