"""Labels, and the tables that follow from them row for row."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from relcascade.config import VOTE
from relcascade.warehouse.inputs import query_draw

PAIR = ["locale", "query", "product_id"]


def labelled_pairs(pairs: DataFrame, decisions: DataFrame) -> DataFrame:
    """One row per pair that the cascade graded: the columns of `labels`, and `product_text`."""
    final = decisions.where(F.col("outcome").isin("accepted", "voted")).select(
        "input_key",
        "grade",
        "confidence",
        F.col("calibrated").alias("probabilities"),
        F.when(F.col("outcome") == "voted", VOTE).otherwise(F.col("stage")).alias("decided_by"),
        F.coalesce("truncated", F.lit(False)).alias("truncated"),
    )
    return pairs.join(final, "input_key", "inner").drop("input_key")


def unscorable_rows(results: DataFrame, pairs: DataFrame, decisions: DataFrame) -> DataFrame:
    """One row per source row whose input no stage could score, shaped for `rejected_rows`."""
    failed = pairs.join(decisions.where(F.col("outcome") == "unscorable"), "input_key", "left_semi")
    copies = F.explode(F.array_repeat(F.lit("unscorable"), F.col("source_rows").cast("int")))
    rows = results.join(failed, PAIR, "left_semi")
    return rows.select(copies.alias("reason"), "ranker", *PAIR, F.col("position").cast("string"))


def training_data(labelled: DataFrame) -> DataFrame:
    """One row per labelled pair. The split depends on the query alone, so it is the same every day."""
    draw = query_draw("training_data")
    return labelled.select(
        *PAIR,
        "normalized_query",
        "product_text",
        "grade",
        "probabilities",
        F.col("confidence").alias("weight"),
        F.when(draw < 0.8, "train").when(draw < 0.9, "validation").otherwise("test").alias("split"),
    )
