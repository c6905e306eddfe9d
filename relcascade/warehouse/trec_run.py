"""A TREC run file as a search log."""

from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from relcascade.config.data import Source
from relcascade.errors import UserError


def read_trec_run(spark: SparkSession, source: Source) -> DataFrame:
    """Like trec_eval, it orders by score and then by descending id, whatever the ranks say.

    A line with an unknown topic has no query, and one without six fields or a score no position: both are rejected.
    """
    if "day" not in source.options:
        raise UserError('A TREC run has no day. Give it one: options = { day = "2026-12-01" }.')

    def lines(path: str, fields: int) -> DataFrame:
        text = F.regexp_replace("value", r"^[\s\uFEFF]+|\s+$", "")
        return spark.read.text(path).where(text != "").select(F.split(text, r"\s+", fields).alias("fields"))

    def field(number: int) -> Column:
        return F.get("fields", number)

    def decoded(number: int) -> Column:
        return F.regexp_replace(F.regexp_replace(field(number), "%20", " "), "%25", "%")

    topics = (
        lines(f"{source.path}.topics", 2)
        .groupBy(field(0).alias("topic"))
        .agg(F.max(F.substring_index(field(1), "\t", 1)).alias("query"))
    )
    score = F.when(F.size("fields") == 6, field(4).try_cast("double"))
    place = F.row_number().over(Window.partitionBy(field(5), field(0)).orderBy(score.desc(), field(2).desc()))
    run = lines(str(source.path), -1).select(
        F.lit(str(source.options["day"])).alias("day"),
        decoded(5).alias("ranker"),
        field(0).alias("topic"),
        decoded(2).alias("product_id"),
        F.when(score.isNotNull(), place).alias("position"),
        score.alias("score"),
    )
    return run.join(topics, "topic", "left")
