"""Checks that the tables of a run are whole and well formed, before any of them is published."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from relcascade.quality.check import Check, invariant
from relcascade.tables.table import Table

_RERUN = "The run's working tables are incomplete or were changed. Start the day again from extract."
_NO_LABELS = (
    "No pair got a label. Either every search found nothing, so check the log's column of products, "
    "or `rejected_rows` says why the rows were set aside."
)


def accounting_check(source_rows: int, rejected: int, results: DataFrame, labels: DataFrame) -> Check:
    labelled = results.join(labels, ["locale", "query", "product_id"], "left_semi").select("source_rows")
    found_nothing = results.where("position IS NULL").select("source_rows")
    covered = labelled.union(found_nothing).agg(F.sum("source_rows")).collect()[0][0] or 0
    advice = f"Of {source_rows:,} source rows, {covered:,} are labelled or empty and {rejected:,} rejected. {_RERUN}"
    return invariant("unaccounted_rows", abs(source_rows - covered - rejected), 0, advice)


def value_checks(labels: DataFrame, grades: int) -> list[Check]:
    def is_probability(value: Column) -> Column:
        return F.coalesce(value.between(0, 1), F.lit(False))  # Spark sorts NaN above every number.

    on_scale = F.col("grade").between(0, grades - 1)
    finite = (
        (F.size("probabilities") == grades)
        & F.forall("probabilities", is_probability)
        & is_probability(F.col("confidence"))
    )
    count, on_scale, finite = labels.agg(F.count("*"), F.count_if(on_scale), F.count_if(finite)).collect()[0]
    off_scale, not_finite = count - on_scale, count - finite
    return [
        Check("labels", count, 1, count > 0, _NO_LABELS),
        invariant("grades_off_scale", off_scale, 0, f"Grades must run from 0 to {grades - 1}. {_RERUN}"),
        invariant("bad_probabilities", not_finite, 0, f"Probabilities must lie in [0, 1]. {_RERUN}"),
    ]


def key_checks(table: Table, rows: DataFrame) -> list[Check]:
    repeats = rows.groupBy([name for name in table.key if name != "day"]).count().where("count > 1").count()
    return [invariant(f"repeated_keys_in_{table.name}", repeats, 0, f"Keys must be unique. {_RERUN}")]
