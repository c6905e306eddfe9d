"""Deciding which rows of the log can be graded, and why the others are rejected."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from relcascade.config.data import Template
from relcascade.models.text import query_rejections
from relcascade.sources.products import catalogue, product_key
from relcascade.warehouse.inputs import normalized, query_hash_fraction

NOT_SAMPLED = "not_sampled"
_LARGEST_NUMBER = 1e15


def as_number(name: str) -> Column:
    """Returns null unless the column's text is a finite number that is not negative."""
    number = F.col(name).try_cast("double")
    return F.when(number.between(0, _LARGEST_NUMBER), number)


def validate_rows(log: DataFrame, products: DataFrame, template: Template, query_share: float = 1) -> DataFrame:
    """Adds the model input to each log row, and the `reason` to reject it, which is null for a good row."""
    rows = log.withColumn("normalized_query", normalized("query"))
    rows = rows.join(catalogue(products, log, template, "product_slices"), product_key(products), "left")
    found_nothing = F.col("product_id").isNull() & F.col("position").isNull()
    rules = query_rejections(F.length("normalized_query")) | {
        NOT_SAMPLED: query_hash_fraction("sample") >= query_share if query_share < 1 else F.lit(False),
        "bad_position": as_number("position").isNull() & ~found_nothing,
        "bad_impressions": F.col("impressions").isNotNull() & as_number("impressions").isNull(),
        "blank_product_id": F.col("product_id").isNull() & ~found_nothing,
        "product_not_found": F.col("found").isNull() & ~found_nothing,
        "blank_title": F.col("product_text").isNull() & ~found_nothing,
    }
    reason = F.coalesce(*(F.when(applies, name) for name, applies in rules.items()))  # The first that applies wins.
    slices = F.coalesce(F.map_concat("slices", "product_slices"), "slices")
    return rows.withColumns({"reason": reason, "slices": slices}).drop("found", "product_slices")


def rejected_rows(validated: DataFrame) -> DataFrame:
    bad = validated.where(F.col("reason").isNotNull())
    return bad.select("reason", "ranker", "locale", "query", "product_id", "position")
