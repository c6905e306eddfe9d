"""From a day's raw log rows to ranked lists, pairs and rejected rows."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from relcascade.config.data import Template
from relcascade.config.settings import Settings
from relcascade.models.text import MAX_QUERY_CHARACTERS
from relcascade.warehouse.inputs import input_key, normalized, product_text, query_draw
from relcascade.warehouse.table import SLICE_SHARES

# A row with one of these faults was still shown at a known place, so it stays in its list, unlabelled.
_LISTED_REASONS = ("blank_product_id", "product_not_found", "blank_title")
NOT_SAMPLED = "not_sampled"
_LARGEST_NUMBER = 1e15


def _number(name: str) -> Column:
    """Null unless the text is a finite number from 0 up."""
    number = F.col(name).try_cast("double")
    return F.when(number.between(0, _LARGEST_NUMBER), number)


def product_key(products: DataFrame) -> list[str]:
    return ["locale", "product_id"] if "locale" in products.columns else ["product_id"]


def catalogue(products: DataFrame, wanted: DataFrame, template: Template, *columns: str) -> DataFrame:
    """One row for each wanted product: its `product_text` and `columns`. Of its several rows, the fullest text wins."""
    key = product_key(products)
    shown = products.join(wanted.select(key), key, "left_semi")
    texts = shown.withColumn("product_text", product_text(template, "fields"))
    rank = F.struct(F.length("product_text"), "product_text", F.to_json("product_slices"))
    best = F.max_by(F.struct("product_text", *columns), rank)
    return texts.groupBy(key).agg(best.alias("best")).select(*key, "best.*", F.lit(True).alias("found"))


def inspect_rows(log: DataFrame, products: DataFrame, template: Template, query_share: float = 1) -> DataFrame:
    """One row per log row, with its model input and the `reason` to reject it, or null."""
    rows = log.withColumn("normalized_query", normalized("query"))
    rows = rows.join(catalogue(products, log, template, "product_slices"), product_key(products), "left")
    reason = (
        F.when(F.col("normalized_query") == "", "blank_query")
        .when(F.length("normalized_query") > MAX_QUERY_CHARACTERS, "query_too_long")
        .when(query_draw("sample") >= query_share if query_share < 1 else F.lit(False), NOT_SAMPLED)
        .when(_number("position").isNull(), "bad_position")
        .when(F.col("impressions").isNotNull() & _number("impressions").isNull(), "bad_impressions")
        .when(F.col("product_id").isNull(), "blank_product_id")
        .when(F.col("found").isNull(), "product_not_found")
        .when(F.col("product_text").isNull(), "blank_title")
    )
    slices = F.coalesce(F.map_concat("slices", "product_slices"), "slices")
    return rows.withColumns({"reason": reason, "slices": slices}).drop("found", "product_slices")


def rejected_rows(inspected: DataFrame) -> DataFrame:
    bad = inspected.where(F.col("reason").isNotNull())
    return bad.select("reason", "ranker", "locale", "query", "product_id", "position")


def set_aside(results: DataFrame, pairs: DataFrame) -> DataFrame:
    """Like `rejected_rows`: one row for each source row of `pairs`, which have a `reason`."""
    key = ["locale", "query", "product_id"]
    copies = F.explode(F.array_repeat("reason", F.col("source_rows").cast("int"))).alias("reason")
    rows = results.join(pairs.select(*key, "reason"), key, "inner")
    return rows.select(copies, "ranker", *key, F.col("position").cast("string"))


def collapse(inspected: DataFrame, settings: Settings) -> DataFrame:
    """One row per ranker, locale, query and product: the columns of `results`, and `product_text`."""
    listed = inspected.where(F.col("reason").isNull() | F.col("reason").isin(*_LISTED_REASONS))
    position, weight = _number("position"), F.coalesce(_number("impressions"), F.lit(1.0))
    features = [
        part
        for name in settings.sources.results.features
        for part in (F.lit(name), F.avg(F.try_element_at("features", F.lit(name))))
    ]
    weighted_position = F.try_divide(F.sum(position * weight), F.sum(weight))
    # Results without an id can be told apart only by their places.
    slot = F.when(F.col("product_id").isNull(), position).alias("slot")
    results = listed.groupBy("ranker", "locale", "normalized_query", "product_id", slot).agg(
        # Rounded, so that the order of summing can't break a tie.
        F.round(F.coalesce(weighted_position, F.avg(position)), 9).alias("mean_position"),
        F.sum(weight).alias("impressions"),
        F.count("*").alias("source_rows"),
        F.max(F.struct(weight, "query")).alias("spelling"),
        F.max_by("slices", F.struct(weight, F.to_json("slices"))).alias("slices"),
        F.create_map(*features).cast("map<string,double>").alias("features"),
        F.max("product_text").alias("product_text"),
    )
    if names := settings.sources.results.slices:
        results = _with_slice_shares(results, listed.withColumns({"slot": slot, "weight": weight}), names)
    else:
        results = results.withColumn("slice_shares", F.array().cast(SLICE_SHARES.type))
    query = Window.partitionBy("locale", "normalized_query")
    ranked = Window.partitionBy("locale", "normalized_query", "ranker").orderBy(
        "mean_position", F.desc("impressions"), "product_id"
    )
    return (
        results.withColumn("query", F.max("spelling").over(query)["query"])
        .withColumn("position", F.row_number().over(ranked))
        .drop("mean_position", "spelling", "slot")
    )


def _with_slice_shares(results: DataFrame, rows: DataFrame, names: Sequence[str]) -> DataFrame:
    """A result's log rows may differ in a slice such as the device. `slices` then gets the commonest value."""
    key = F.struct("ranker", "locale", "normalized_query", "product_id", "slot").alias("result")
    values = rows.select(key, "weight", F.explode("slices").alias("slice", "slice_value"))
    values = values.where(F.col("slice").isin(*names))
    # The trifle shares out a result that has no impressions.
    weights = values.groupBy("result", "slice", "slice_value").agg(F.sum(F.col("weight") + 1e-12).alias("weight"))
    share = F.round(F.col("weight") / F.sum("weight").over(Window.partitionBy("result", "slice")), 9)
    entries = F.sort_array(F.collect_list(F.struct("slice", "slice_value", "share"))).alias("slice_shares")
    shares = weights.withColumn("share", share).groupBy("result").agg(entries)

    def commonest(name: Column, value: Column) -> Column:
        own = F.filter("slice_shares", lambda each: each["slice"] == name)
        best = F.array_max(F.transform(own, lambda each: F.struct(each["share"], each["slice_value"].alias("value"))))
        return F.when(best.isNotNull(), best["value"]).otherwise(value)

    joined = results.select("*", key).join(shares, "result", "left").drop("result")
    return joined.withColumn("slices", F.transform_values("slices", commonest))


def pairs(results: DataFrame) -> DataFrame:
    """One row per locale, query and product that has text, whichever rankers showed it."""
    usable = results.where(F.col("product_text").isNotNull())
    distinct = usable.groupBy("locale", "query", "normalized_query", "product_id", "product_text").agg(
        F.min("position").alias("best_position"), F.sum("impressions").alias("impressions")
    )
    return distinct.withColumn("input_key", input_key())
