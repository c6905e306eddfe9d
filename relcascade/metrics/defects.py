"""Defects and revenue, broken down by the slice values of each result and not by those of its list."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from relcascade.config.running import Metrics
from relcascade.metrics.aggregates import exact_sum, total


def with_defect_chance(results: DataFrame, labels: DataFrame, metrics: Metrics, key: Sequence[str]) -> DataFrame:
    """Adds `defect`, the chance that a person would call the result one. It is null for a result without a label."""
    chance = total(F.slice("probabilities", 1, metrics.defect_grade + 1)).alias("defect")
    return results.join(labels.select(*key, chance), list(key), "left")


def in_each_slice(results: DataFrame) -> DataFrame:
    """Repeats each result for `all` and for each of its slice values, with that value's `impressions` and `revenue`."""

    def part(name: Column, value: Column, share: Column, revenue: Column) -> Column:
        amounts = (F.col("impressions") * share).alias("impressions"), revenue.alias("revenue")
        return F.struct(name.alias("slice"), value.alias("slice_value"), *amounts)

    split = F.coalesce("slice_shares", F.array())
    unsplit = F.filter(
        F.map_entries(F.map_concat(F.create_map(F.lit("all"), F.lit("all")), "slices")),
        lambda entry: ~F.exists(split, lambda each: each["slice"] == entry["key"]),
    )
    parts = F.concat(
        F.transform(unsplit, lambda each: part(each["key"], each["value"], F.lit(1.0), F.col("revenue"))),
        F.transform(
            split, lambda each, n: part(each["slice"], each["slice_value"], each["share"], F.get("slice_revenue", n))
        ),
    )
    others = set(results.columns) - {"impressions", "revenue", "slices", "slice_shares", "slice_revenue"}
    return results.select(*sorted(others), F.inline(parts))


def defect_totals(results: DataFrame) -> DataFrame:
    """The rows of the table `defects`, from results that have their `defect` chance."""
    impressions, revenue, defect = F.col("impressions"), F.col("revenue"), F.col("defect")
    labelled, defects = exact_sum(F.when(defect.isNotNull(), impressions)), exact_sum(impressions * defect)
    return (
        in_each_slice(results.where("position IS NOT NULL"))
        .groupBy("ranker", "slice", "slice_value")
        .agg(
            exact_sum(impressions).alias("impressions"),
            F.coalesce(labelled, F.lit(0.0)).alias("labelled_impressions"),
            F.coalesce(defects, F.lit(0.0)).alias("defect_impressions"),
            F.try_divide(defects, labelled).alias("defect_rate"),
            exact_sum(revenue).alias("revenue"),
            exact_sum(revenue * defect).alias("defect_revenue"),
        )
    )
