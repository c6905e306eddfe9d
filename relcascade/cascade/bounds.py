"""Confidence bounds on a mean over pairs. They treat the query, not the pair, as the unit of sampling."""

import math
from statistics import NormalDist

import numpy as np

HEAVIEST_QUERY = 20  # In `lower_bound`, no query weighs more than this many pairs.
# With fewer audited queries than this, their mean is too far from normal for its confidence interval to hold.
MIN_AUDITED = 30


def standard_error(values: np.ndarray, queries: np.ndarray) -> float:
    """The clustered standard error of the mean, because the pairs of one query tend to be right or wrong together."""
    _, numbers = np.unique(queries, return_inverse=True)
    deviations = np.bincount(numbers, values - values.mean())
    return math.sqrt((deviations**2).sum() * len(deviations) / max(len(deviations) - 1, 1)) / len(values)


def margin_of_error(error: float, queries: int, confidence: float) -> float:
    """The distance from the mean to its one-sided confidence bound, given the mean's standard error."""
    # The normal approximation alone would trust a small sample that happens to show no difference at all.
    # So we add the largest share of queries that could differ completely and still be missed by the sample.
    missed_share = -math.log(1 - confidence) / queries
    return math.hypot(NormalDist().inv_cdf(confidence) * error, missed_share)


def lower_bound(values: np.ndarray, queries: np.ndarray, confidence: float) -> float:
    """A lower confidence bound on the mean, with each query's weight capped at `HEAVIEST_QUERY` pairs.

    No bound would hold without the cap, because a few huge queries that the sample missed could outweigh the rest.
    """
    _, numbers, sizes = np.unique(queries, return_inverse=True, return_counts=True)
    weights = np.minimum(1, HEAVIEST_QUERY / sizes)[numbers]
    mean = float(np.average(values, weights=weights))
    error = standard_error((values - mean) * weights / weights.mean(), queries)
    return mean - margin_of_error(error, len(sizes), confidence)


def p_value(differences: np.ndarray, queries: np.ndarray) -> float:
    """The two-sided p-value for the hypothesis that the mean difference is 0."""
    error = standard_error(differences, queries)
    return 2 * NormalDist().cdf(-abs(differences.mean()) / error) if error else float(not differences.any())
