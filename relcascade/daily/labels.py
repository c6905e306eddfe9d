"""Builds the `labels` and `training_data` tables from the stages' decisions and any overrides."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from relcascade.config.stages import HUMAN, VOTE
from relcascade.metrics.aggregates import dot, one_hot
from relcascade.scale import Scale
from relcascade.tables.table import PAIR, RATED_PAIR
from relcascade.warehouse.inputs import query_hash_fraction


def text_changed() -> Column:
    """True if `product_text` differs from every text that an override's raters saw. False if those are unknown."""
    rated = F.array_compact("rated_texts")
    return (F.size(rated) > 0) & ~F.array_contains(rated, F.col("product_text"))


def labelled_pairs(pairs: DataFrame, decisions: DataFrame) -> DataFrame:
    """One row per pair that the cascade graded: the columns of `labels`, and those of `pairs`."""
    final = decisions.where(F.col("outcome").isin("accepted", "voted", "capped")).select(
        "input_key",
        "grade",
        "confidence",
        F.col("calibrated").alias("probabilities"),
        F.when(F.col("outcome") == "voted", VOTE).otherwise(F.col("stage")).alias("decided_by"),
        F.coalesce("truncated", F.lit(False)).alias("truncated"),
        (F.col("outcome") == "capped").alias("capped"),
        F.lit(False).alias("text_changed"),
    )
    return pairs.join(final, "input_key", "inner").drop("input_key")


def overridden(labelled: DataFrame, pairs: DataFrame, overrides: DataFrame, grades: int) -> DataFrame:
    """Applies overrides: a person's grade replaces the model's, or fills in where the model gave none."""
    corrected = pairs.join(overrides, RATED_PAIR, "inner").withColumns(
        {
            "confidence": F.lit(1).cast("float"),
            "probabilities": one_hot(F.col("grade"), grades),
            "decided_by": F.lit(HUMAN),
            "truncated": F.lit(False),
            "capped": F.lit(False),
            "text_changed": text_changed(),
        }
    )
    return labelled.join(overrides, RATED_PAIR, "left_anti").unionByName(corrected.select(labelled.columns))


def unscorable_pairs(pairs: DataFrame, decisions: DataFrame, labelled: DataFrame) -> DataFrame:
    """Returns the pairs that no stage could score and nobody graded, with the `reason` to reject them."""
    failed = pairs.join(decisions.where(F.col("outcome") == "unscorable"), "input_key", "left_semi")
    return failed.join(labelled, PAIR, "left_anti").withColumn("reason", F.lit("unscorable"))


def training_data(labelled: DataFrame, reserved: DataFrame, scale: Scale, k: int) -> DataFrame:
    """Returns the labelled pairs, without the `reserved` queries. A query falls in the same split every day."""
    draw = query_hash_fraction("training_data")
    return labelled.join(reserved, "normalized_query", "left_anti").select(
        *PAIR,
        "normalized_query",
        "product_text",
        "grade",
        "probabilities",
        dot(F.col("probabilities"), range(scale.size)).cast("float").alias("soft_grade"),
        F.col("confidence").alias("weight"),
        "best_position",
        ((F.col("grade") < scale.middle) & (F.col("best_position") <= k)).alias("hard_negative"),
        F.when(draw < 0.8, "train").when(draw < 0.9, "validation").otherwise("test").alias("split"),
    )
