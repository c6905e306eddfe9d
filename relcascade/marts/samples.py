"""Pairs for people to grade: a random audit, and the doubts that matter most."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from relcascade.config.stages import PEOPLE
from relcascade.marts.comparison import QUERY
from relcascade.marts.labels import RATED_PAIR, text_changed


def latest(rows: DataFrame, *columns: str) -> DataFrame:
    """One row per pair: the `columns` of its latest day."""
    row = F.max_by(F.struct(*columns), "day").alias("row")
    return rows.groupBy(RATED_PAIR).agg(row).select(*RATED_PAIR, "row.*")


def audit_sample(pairs: DataFrame, count: int, salt: str) -> DataFrame:
    """Every pair of `count` queries, each as likely as any other to be drawn. Neither grade nor rank shows."""
    queries = pairs.select(QUERY).distinct()
    draw = F.sha2(F.concat_ws("\n", F.lit(salt), *QUERY), 256)
    drawn = queries.withColumn("draw", draw).orderBy("draw").limit(count)
    chance = queries.agg(F.least(F.try_divide(F.lit(count), F.count("*")), F.lit(1.0)).alias("inclusion_probability"))
    rows = latest(pairs.join(drawn, QUERY, "left_semi"), "query", "product_text").join(drawn, QUERY, "inner")
    return rows.crossJoin(chance).orderBy("draw", F.xxhash64("draw", "product_id")).drop("draw")


def review_sample(labelled: DataFrame, overrides: DataFrame | None, count: int, below: float) -> DataFrame:
    """The most shown of the unsure labels, and of the overrides whose product text has changed."""
    traffic = labelled.groupBy(RATED_PAIR).agg(F.sum("impressions").alias("impressions"))
    rows = latest(labelled, "query", "product_text", "grade", "confidence", "decided_by")
    unsure = (F.col("confidence") < below) & (F.col("decided_by") != PEOPLE)
    if overrides is not None:
        rows = rows.join(overrides.select(*RATED_PAIR, "rated_texts"), RATED_PAIR, "left")
        unsure = F.when(F.col("rated_texts").isNotNull(), text_changed()).otherwise(unsure)
    rows = rows.where(unsure).drop("rated_texts").withColumnRenamed("grade", "published_grade")
    return (
        rows.join(traffic, RATED_PAIR, "inner").orderBy(F.desc("impressions"), "confidence", *RATED_PAIR).limit(count)
    )
