"""Spark expressions that several metrics and analyses share."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F


def join_matching_nulls(left: DataFrame, right: DataFrame, key: list[str]) -> DataFrame:
    """A left join in which a null key, such as a missing slice value, matches a null."""
    right = right.withColumn("key", F.struct(*key)).drop(*key)
    return left.withColumn("key", F.struct(*key)).join(right, "key", "left").drop("key")


def exact_sum(value: Column) -> Column:
    """Sums as decimals, which give the same total in any order, so that a rerun publishes identical figures."""
    return F.sum(value.cast("decimal(38,15)")).cast("double")


def moments(value: Column) -> Column:
    """Aggregates one value for each query into the four arguments of `intervals.estimate`."""
    return F.struct(F.count(value), F.avg(value), F.var_samp(value), F.max(F.abs(value)))


def total(values: Column) -> Column:
    return F.aggregate(values, F.lit(0.0), lambda so_far, value: so_far + F.coalesce(value, F.lit(0.0)))


def dot(values: Column, weights: Sequence[float]) -> Column:
    """Returns the dot product over the length of the shorter array. A null array or element counts as 0."""
    products = F.zip_with(values, F.array(*map(F.lit, weights)), lambda value, weight: value * weight)
    return F.coalesce(total(products), F.lit(0.0))


def one_hot(grade: Column, grades: int) -> Column:
    """Returns probabilities that put all their weight on one grade."""
    return F.array(*((grade == each).cast("float") for each in range(grades)))
