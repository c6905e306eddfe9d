"""Confidence bounds on a mean over pairs, with the query as the unit of sampling."""

import math
from statistics import NormalDist

import numpy as np

HEAVIEST_QUERY = 20
# Under this many queries, an audit's mean is too far from normal for its interval to hold.
MIN_AUDITED = 30


def standard_error(values: np.ndarray, queries: np.ndarray) -> float:
    """A query's pairs tend to be right or wrong together, so their deviations are summed before squaring."""
    _, numbers = np.unique(queries, return_inverse=True)
    deviations = np.bincount(numbers, values - values.mean())
    return math.sqrt((deviations**2).sum() * len(deviations) / max(len(deviations) - 1, 1)) / len(values)


def unseen_risk(queries: int, confidence: float) -> float:
    """The largest share of queries that could differ wholly, and yet be missed by a sample of this many."""
    return -math.log(1 - confidence) / queries


def allowance(error: float, queries: int, confidence: float) -> float:
    """How far a one-sided bound lies from the mean.

    The normal approximation alone would trust a small sample that happens to show no difference at all.
    """
    return math.hypot(NormalDist().inv_cdf(confidence) * error, unseen_risk(queries, confidence))


def lower_bound(values: np.ndarray, queries: np.ndarray, confidence: float) -> float:
    """On the mean in which no query weighs more than `HEAVIEST_QUERY` pairs.

    Without that cap there is no bound: a few huge queries that the sample missed could outweigh the rest.
    """
    _, numbers, sizes = np.unique(queries, return_inverse=True, return_counts=True)
    weights = np.minimum(1, HEAVIEST_QUERY / sizes)[numbers]
    mean = float(np.average(values, weights=weights))
    error = standard_error((values - mean) * weights / weights.mean(), queries)
    return mean - allowance(error, len(sizes), confidence)


def p_value(differences: np.ndarray, queries: np.ndarray) -> float:
    """Two-sided, against a mean difference of 0."""
    error = standard_error(differences, queries)
    return 2 * NormalDist().cdf(-abs(differences.mean()) / error) if error else float(not differences.any())
