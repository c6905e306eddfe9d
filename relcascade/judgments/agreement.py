"""Measuring how often raters agree with each other, and how often the model agrees with them."""

from collections.abc import Sequence
from functools import reduce

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from relcascade.cascade.figures import Figures
from relcascade.config.stages import HUMAN
from relcascade.errors import UserError
from relcascade.tables.published import LABELS
from relcascade.tables.table import RATED_PAIR
from relcascade.terminal import number, table
from relcascade.warehouse.frames import Rows, collect_dicts
from relcascade.warehouse.human_labels import HumanLabels
from relcascade.warehouse.period import Period, latest


def agreement(ratings: DataFrame, labels: DataFrame) -> DataFrame:
    """Returns one row per purpose. Each pair weighs the same. Like a rater, the model is compared with single ratings.

    `labels` has the model's `grade`, once for each pair. A share is null if no pair has the ratings that it needs.
    """
    # A rater who took part in two audits has one vote. Each row without a rater counts as a different person's.
    ratings = ratings.withColumn("anonymous", F.when(F.col("rater").isNull(), F.monotonically_increasing_id()))
    votes = ratings.groupBy("purpose", *RATED_PAIR, "rater", "anonymous")
    ratings = votes.agg(F.max_by("grade", "imported_at").alias("grade"))
    counts = ratings.groupBy("purpose", *RATED_PAIR, "grade").count()
    counts = counts.join(labels.select(*RATED_PAIR, F.col("grade").alias("model")), RATED_PAIR, "left")
    same, total = F.col("count"), F.sum("count")
    pairs = counts.groupBy("purpose", *RATED_PAIR).agg(
        total.alias("ratings"),
        F.try_divide(F.sum(same * (same - 1)), total * (total - 1)).alias("raters"),
        (F.sum(same * (F.col("grade") == F.col("model")).cast("int")) / total).alias("model"),
    )
    return pairs.groupBy("purpose").agg(
        F.sum("ratings").alias("ratings"),
        F.count("*").alias("pairs"),
        F.count("raters").alias("pairs_rated_twice"),
        F.avg("raters").alias("between_raters"),
        F.avg(F.when(F.col("raters").isNotNull(), F.col("model"))).alias("model_on_those"),
        F.avg("model").alias("model_on_all"),
    )


def rater_agreement(period: Period) -> Rows:
    """Leaves out training labels, because the model has seen them and its agreement would read too high."""
    human = HumanLabels(period.warehouse)
    ratings = [frame for purpose in ("audit", "override") if (frame := human.ratings(purpose)) is not None]
    if not ratings:
        raise UserError("No audit or override has been imported. Start with `relcascade export audit`.")
    labels = latest(period.read(LABELS).where(F.col("decided_by") != HUMAN), "grade")
    return collect_dicts(agreement(reduce(DataFrame.union, ratings), labels).orderBy("purpose"))


def describe_agreement(rows: Sequence[Figures]) -> str:
    counts, shares = ("ratings", "pairs", "pairs_rated_twice"), ("between_raters", "model_on_those", "model_on_all")
    cells = (
        [row["purpose"], *(f"{row[name]:,}" for name in counts), *(number(row[name], ".1%") for name in shares)]
        for row in rows
    )
    heading = "How often two ratings of a pair give the same grade, and how often the model's grade equals a rating:"
    return f"{heading}\n{table(['purpose', *counts, *shares], cells)}"
