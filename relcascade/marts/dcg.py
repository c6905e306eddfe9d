"""Discounted cumulative gain, as Spark expressions over arrays."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

from pyspark.sql import Column
from pyspark.sql import functions as F

from relcascade.config.running import Metrics


def grade_gains(metrics: Metrics, grades: int) -> list[float]:
    return [float(grade if metrics.gain == "linear" else 2**grade - 1) for grade in range(grades)]


def discounts(k: int) -> list[float]:
    return [1 / math.log2(position + 1) for position in range(1, k + 1)]


def total(values: Column) -> Column:
    return F.aggregate(values, F.lit(0.0), lambda so_far, value: so_far + F.coalesce(value, F.lit(0.0)))


def dot(values: Column, weights: Sequence[float]) -> Column:
    """Over the length of the shorter. A null array or element counts as 0."""
    products = F.zip_with(values, F.array(*map(F.lit, weights)), lambda value, weight: value * weight)
    return F.coalesce(total(products), F.lit(0.0))


def dcg(gains: Column, k: int) -> Column:
    return dot(gains, discounts(k))


def best_dcg(gains: Column, k: int) -> Column:
    return dcg(F.sort_array(gains, asc=False), k)


def count_distribution(probabilities: Column, grade: int, k: int) -> Column:
    """Element n, for n below k: the chance that exactly n of the independent labels are `grade` or better."""

    def add_label(counts: Column, chance: Column) -> Column:
        return F.transform(
            counts, lambda mass, n: mass * (1 - chance) + F.coalesce(F.get(counts, n - 1), F.lit(0.0)) * chance
        )

    chances = F.transform(probabilities, lambda label: total(F.slice(label, grade + 1, F.size(label))))
    return F.aggregate(chances, F.array(F.lit(1.0), *[F.lit(0.0)] * (k - 1)), add_label)


def expected_ideal_dcg(distributions: Sequence[Column], gains: Sequence[float], k: int) -> Column:
    """Exact, given the `count_distribution` of each grade from 1 up.

    Each step up the scale adds its extra gain at the first n places of the ideal list, where n labels
    reach that step. So a step is worth all k places, less those that stay unfilled.
    """
    filled = [0.0, *accumulate(discounts(k))]
    unfilled = [filled[k] - filled[n] for n in range(k)]
    steps = [
        (higher - lower) * (filled[k] - dot(distribution, unfilled))
        for (lower, higher), distribution in zip(pairwise(gains), distributions, strict=True)
    ]
    return sum(steps, F.lit(0.0))
