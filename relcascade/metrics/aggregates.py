"""Spark expressions that several metrics and analyses share, and confidence intervals for means over queries."""

import math
from collections.abc import Sequence
from typing import TypedDict

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from scipy.special import stdtrit

from relcascade.cascade.figures import Figures
from relcascade.terminal import number


class Estimate(TypedDict):
    """A mean over queries, with its 95% interval. The ends are None for fewer than two queries."""

    queries: int
    mean: float | None
    low: float | None
    high: float | None


def in_each_slice(rows: DataFrame) -> DataFrame:
    """Repeats each row for `all` and for each of its slice values, with that value's part of its `impressions`."""
    split = F.coalesce("slice_shares", F.array())
    whole = F.filter(
        F.map_entries(F.map_concat(F.create_map(F.lit("all"), F.lit("all")), "slices")),
        lambda entry: ~F.exists(split, lambda each: each["slice"] == entry["key"]),
    )
    fields = F.transform(
        whole,
        lambda each: F.struct(
            each["key"].alias("slice"), each["value"].alias("slice_value"), F.lit(1.0).alias("share")
        ),
    )
    return rows.select("*", F.inline(F.concat(fields, split))).withColumn(
        "impressions", F.col("impressions") * F.col("share")
    )


def join_matching_nulls(left: DataFrame, right: DataFrame, key: list[str]) -> DataFrame:
    """A left join in which a null key, such as a missing slice value, matches a null."""
    right = right.withColumn("key", F.struct(*key)).drop(*key)
    return left.withColumn("key", F.struct(*key)).join(right, "key", "left").drop("key")


def exact_sum(value: Column) -> Column:
    """Sums as decimals, which give the same total in any order, so that a rerun publishes identical figures."""
    return F.sum(value.cast("decimal(38,15)")).cast("double")


def moments(value: Column) -> Column:
    """Aggregates one value for each query into the four arguments of `estimate`."""
    return F.struct(F.count(value), F.avg(value), F.var_samp(value), F.max(F.abs(value)))


def estimate(queries: int, mean: float | None, variance: float | None, largest: float | None) -> Estimate:
    """Returns the mean with a t interval, widened as if one more query were as extreme as the largest seen.

    Most queries tie and a few differ a lot, and on such values the plain interval is slightly too narrow.
    """
    if mean is None or variance is None or largest is None:
        return Estimate(queries=queries, mean=mean, low=None, high=None)
    spread = float(stdtrit(queries - 1, 0.975)) * math.sqrt((variance + largest**2 / queries) / queries)
    return Estimate(queries=queries, mean=mean, low=mean - spread, high=mean + spread)


def total(values: Column) -> Column:
    return F.aggregate(values, F.lit(0.0), lambda so_far, value: so_far + F.coalesce(value, F.lit(0.0)))


def dot(values: Column, weights: Sequence[float]) -> Column:
    """Returns the dot product over the length of the shorter array. A null array or element counts as 0."""
    products = F.zip_with(values, F.array(*map(F.lit, weights)), lambda value, weight: value * weight)
    return F.coalesce(total(products), F.lit(0.0))


def one_hot(grade: Column, grades: int) -> Column:
    """Returns probabilities that put all their weight on one grade."""
    return F.array(*((grade == each).cast("float") for each in range(grades)))


def format_interval(estimate: Figures, format: str = "+.4f") -> str:
    return "{} ({} to {})".format(*(number(estimate[end], format) for end in ("mean", "low", "high")))
