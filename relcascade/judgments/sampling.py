"""Choosing pairs for raters: a random sample for an audit, or the most shown uncertain labels for a review."""

from pathlib import Path

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from relcascade.analysis.export import grade_name_column, period_grade_names, require_rows
from relcascade.config.stages import HUMAN
from relcascade.daily.labels import text_changed
from relcascade.errors import UserError
from relcascade.judgments import sheets
from relcascade.metrics.lists import QUERY
from relcascade.tables.published import LABELS
from relcascade.tables.table import PAIR, RATED_PAIR
from relcascade.tables.working import PAIRS, RESULTS
from relcascade.warehouse.frames import stream_rows
from relcascade.warehouse.human_labels import HumanLabels
from relcascade.warehouse.period import Period, latest


def audit_sample(pairs: DataFrame, count: int, salt: str) -> DataFrame:
    """Samples `count` queries uniformly and returns all their pairs, shuffled, so that raters see no grade or rank."""
    queries = pairs.select(QUERY).distinct()
    query_hash = F.sha2(F.concat_ws("\n", F.lit(salt), *QUERY), 256)
    sample = queries.withColumn("hash", query_hash).orderBy("hash").limit(count)
    chance = queries.agg(F.least(F.try_divide(F.lit(count), F.count("*")), F.lit(1.0)).alias("inclusion_probability"))
    rows = latest(pairs.join(sample, QUERY, "left_semi"), "query", "product_text").join(sample, QUERY, "inner")
    return rows.crossJoin(chance).orderBy("hash", F.xxhash64("hash", "product_id")).drop("hash")


def review_sample(labelled: DataFrame, overrides: DataFrame | None, count: int, below: float) -> DataFrame:
    """Returns the most shown pairs that have a low confidence, or an override whose product text has since changed."""
    traffic = labelled.groupBy(RATED_PAIR).agg(F.sum("impressions").alias("impressions"))
    rows = latest(labelled, "query", "product_text", "grade", "confidence", "decided_by")
    unsure = (F.col("confidence") < below) & (F.col("decided_by") != HUMAN)
    if overrides is not None:
        rows = rows.join(overrides.select(*RATED_PAIR, "rated_texts"), RATED_PAIR, "left")
        unsure = F.when(F.col("rated_texts").isNotNull(), text_changed()).otherwise(unsure)
    rows = rows.where(unsure).drop("rated_texts").withColumnRenamed("grade", "published_grade")
    rows = rows.join(traffic, RATED_PAIR, "inner")
    return rows.orderBy(F.desc("impressions"), "confidence", *RATED_PAIR).limit(count)


def export_audit(period: Period, queries: int, seed: int, path: Path) -> None:
    # An audit records only its first and last day, so a gap that was published later would count as sampled.
    if (period.days[-1] - period.days[0]).days >= len(period.days):
        raise UserError(f"An audit needs days without a gap, and these are {period}. Narrow --from and --to.")
    purpose = sheets.RatingPurpose("audit", period.days[0], period.days[-1])
    rows = audit_sample(period.read(PAIRS), queries, f"audit {period} {seed}")
    sheets.write_sheet(require_rows(stream_rows(rows), period), purpose, period.settings.scale, path)


def export_review(period: Period, pairs: int, below: float, path: Path) -> None:
    settings, key = period.settings, ["day", *PAIR]
    traffic = period.read(RESULTS).groupBy(key).agg(F.sum("impressions").alias("impressions"))
    labelled = period.read(LABELS).join(period.read(PAIRS).select(*key, "product_text"), key).join(traffic, key)
    rows = review_sample(labelled, HumanLabels(period.warehouse).overrides(settings.template), pairs, below)
    rows = rows.withColumn("published_grade", grade_name_column("published_grade", period_grade_names(period)))
    sheets.write_sheet(require_rows(stream_rows(rows), period), sheets.RatingPurpose("override"), settings.scale, path)
