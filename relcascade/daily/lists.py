"""Builds a day's ranked lists, and the distinct pairs to grade, from its log rows."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from relcascade.config.settings import Settings
from relcascade.daily.searches import with_lists
from relcascade.sources.rejection import as_number
from relcascade.tables.table import PAIR, SLICE_SHARES
from relcascade.warehouse.inputs import input_key

# A row with one of these faults was still shown at a known place, so it stays in its list, unlabelled.
_LISTED_REASONS = ("blank_product_id", "product_not_found", "blank_title")
_RESULT = ("locale", "normalized_query", "ranker", "list_id", "position", "product_id")


def rejected_pair_rows(results: DataFrame, pairs: DataFrame) -> DataFrame:
    """Returns a row of `rejected_rows` for each result that shows one of the `pairs`, which have a `reason`."""
    rows = results.join(pairs.select(*PAIR, "reason"), PAIR, "inner")
    return rows.select("reason", "ranker", *PAIR, F.col("position").cast("string"), "source_rows")


def build_results(validated: DataFrame, settings: Settings) -> DataFrame:
    """Returns the rows of the `results` table, each with its `product_text`."""
    numbers = {"position": as_number("position"), "weight": F.coalesce(as_number("impressions"), F.lit(1.0))}
    rows = validated.where(_has_reason(*_LISTED_REASONS, "bad_position", "bad_impressions")).withColumns(numbers)
    # One shuffle serves every grouping and window below.
    rows = rows.repartition("locale", "normalized_query")
    rows = with_lists(rows) if "search_id" in rows.columns else rows.withColumn("list_id", F.lit(None).cast("bigint"))
    rows = rows.where(_has_reason(*_LISTED_REASONS))
    features = [
        part
        for name in settings.sources.results.features
        for part in (F.lit(name), F.avg(F.try_element_at("features", F.lit(name))))
    ]
    results = rows.groupBy(*_RESULT).agg(
        F.sum("weight").alias("impressions"),
        F.sum("revenue").alias("revenue"),
        F.count("*").alias("source_rows"),
        F.max(F.struct("weight", "query")).alias("spelling"),
        # Product slices are equal in every row. The log's slices are replaced below.
        F.first("slices").alias("slices"),
        F.create_map(*features).cast("map<string,double>").alias("features"),
        F.first("product_text").alias("product_text"),
    )
    if names := settings.sources.results.slices:
        results = _with_slice_shares(results, rows, names)
    else:
        empty = {"slice_shares": F.array().cast(SLICE_SHARES.type), "slice_revenue": F.array().cast("array<double>")}
        results = results.withColumns(empty)
    query = Window.partitionBy("locale", "normalized_query")
    # The rows already come in this order, which saves a sort. It puts empty searches first, and they take no place.
    in_order = Window.partitionBy(*_RESULT[:4]).orderBy("position")
    after_empty = F.first("position").over(in_order).isNull().cast("int")
    place = F.when(F.col("position").isNotNull(), F.dense_rank().over(in_order) - after_empty)
    return results.withColumns({"position": place, "query": F.max("spelling").over(query)["query"]}).drop("spelling")


def _has_reason(*reasons: str) -> Column:
    """True for a valid row, and for one that was rejected for one of these reasons."""
    return F.col("reason").isNull() | F.col("reason").isin(*reasons)


def _with_slice_shares(results: DataFrame, rows: DataFrame, names: Sequence[str]) -> DataFrame:
    """Adds how impressions and revenue split over slices such as the device. `slices` gets the commonest value."""
    key = F.struct(*_RESULT).alias("result")
    values = rows.select(key, "weight", "revenue", F.explode("slices").alias("slice", "slice_value"))
    values = values.where(F.col("slice").isin(*names))
    weights = values.groupBy("result", "slice", "slice_value").agg(*(F.sum(n).alias(n) for n in ("weight", "revenue")))
    result = Window.partitionBy("result", "slice")
    share = F.coalesce(F.try_divide("weight", F.sum("weight").over(result)), 1 / F.count("*").over(result))
    entry = F.struct(F.struct("slice", "slice_value", "share").alias("share"), "revenue")
    entries = F.sort_array(F.collect_list(entry))
    columns = entries["share"].alias("slice_shares"), entries["revenue"].alias("slice_revenue")
    shares = weights.withColumn("share", share).groupBy("result").agg(*columns)

    def commonest(name: Column, value: Column) -> Column:
        own = F.filter("slice_shares", lambda each: each["slice"] == name)
        best = F.array_max(F.transform(own, lambda each: F.struct(each["share"], each["slice_value"].alias("value"))))
        return F.when(best.isNotNull(), best["value"]).otherwise(value)

    joined = results.select("*", key).join(shares, "result", "left").drop("result")
    return joined.withColumn("slices", F.transform_values("slices", commonest))


def distinct_pairs(results: DataFrame) -> DataFrame:
    """One row per locale, query and product that has text, whichever rankers showed it."""
    usable = results.where(F.col("product_text").isNotNull())
    distinct = usable.groupBy("locale", "query", "normalized_query", "product_id", "product_text").agg(
        F.min("position").alias("best_position"), F.sum("impressions").alias("impressions")
    )
    return distinct.withColumn("input_key", input_key())
