"""Adding up over queries: by slice, exactly, and with an interval."""

import math
from typing import TypedDict

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from scipy.special import stdtrit


class Estimate(TypedDict):
    """A mean over queries, with its 95% interval. The ends are None for fewer than two queries."""

    queries: int
    mean: float | None
    low: float | None
    high: float | None


def in_each_slice(rows: DataFrame) -> DataFrame:
    """Each row once for `all` and once for each slice value that it has, with `slice` and `slice_value`.

    Its `impressions` become those that fall to that value, and `share` is their part of the whole.
    """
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


def exact_sum(value: Column) -> Column:
    """Decimals add up to the same in any order, so a rerun publishes the very same figures."""
    return F.sum(value.cast("decimal(38,15)")).cast("double")


def moments(value: Column) -> Column:
    """An aggregate over one row per query, for `estimate`."""
    return F.struct(F.count(value), F.avg(value), F.var_samp(value), F.max(F.abs(value)))


def estimate(queries: int, mean: float | None, variance: float | None, largest: float | None) -> Estimate:
    """A t interval, widened as if one more query were as extreme as the largest seen.

    Most queries tie and a few differ much, and on such values the plain interval is a little too bold.
    """
    if mean is None or variance is None or largest is None:
        return Estimate(queries=queries, mean=mean, low=None, high=None)
    spread = float(stdtrit(queries - 1, 0.975)) * math.sqrt((variance + largest**2 / queries) / queries)
    return Estimate(queries=queries, mean=mean, low=mean - spread, high=mean + spread)
