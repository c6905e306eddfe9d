"""Counting the log rows that can't be read, and estimating their share of one day."""

from dataclasses import dataclass
from datetime import date

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from relcascade.config.settings import Settings
from relcascade.sources.results import day_advice, open_log
from relcascade.sources.table import MALFORMED_ADVICE

UNDATED = ("bad_day", "undated_row")
_DATED_ROWS_TO_SORT = 1_000_000
_NUMBER_ADVICE = 'A comma in a number may mark decimals or thousands: set sources.results.decimal to "," or ".".'
_REVENUE_ADVICE = (
    "Revenue must be blank or a number without a currency sign, and an array needs an amount for each id. "
    "If a word such as NULL stands for none, name it in options = { nullValue = ... }."
)


@dataclass(frozen=True)
class Unreadable:
    rows: int  # Counts the day's unreadable rows, plus every row of the log that has no day.
    share: float  # Estimates the unreadable share of this day's rows.
    advice: str
    sample: DataFrame


def count_unreadable(spark: SparkSession, settings: Settings, day: date, scanned: DataFrame) -> Unreadable:
    """`scanned` comes from `scan_log`. The source is read again only if some rows have no day."""
    counts = {fault: count for fault, count in scanned.groupBy("fault").sum("lines").collect()}
    # This is a separate query, because max() of text would make Spark sort all of the day's rows to count them.
    bad_days = scanned.where("fault = 'bad_day'").agg(F.max("as_logged"))
    example = bad_days.collect()[0][0] if "bad_day" in counts else None
    good = counts.pop(None, 0)
    lost = sum(count for fault, count in counts.items() if fault not in UNDATED)
    if good and counts.keys() & UNDATED:
        lost += _undated_rows_of(spark, settings, day, good + lost)
    kinds = [
        ("no readable day", counts.get("bad_day"), day_advice(example)),
        ("a malformed line", counts.get("malformed_row", 0) + counts.get("undated_row", 0), MALFORMED_ADVICE),
        ("a comma in a number", counts.get("ambiguous_number"), _NUMBER_ADVICE),
    ]
    advice = " ".join(f"Log rows left out for {what}: {count:,}. {fix}" for what, count, fix in kinds if count)
    if count := counts.get("bad_revenue"):
        advice = f"{advice} Log rows whose revenue was left out: {count:,}. {_REVENUE_ADVICE}".strip()
    sample = scanned.where("fault IS NOT NULL AND lines > 0").select("as_logged", "query")
    return Unreadable(sum(counts.values()), lost / (good + lost or 1), advice, sample)


def _undated_rows_of(spark: SparkSession, settings: Settings, day: date, dated_rows: int) -> float:
    """Estimates how many of the rows without a day belong to this day, which has `dated_rows` other rows.

    Logs are written in time order, so such a row is split between the days of the dated rows before and after it in its
    folder. If a folder has no dated row, its rows are split among all days in proportion to their size.
    """
    table = open_log(spark, settings)
    columns = table.day(settings.sources.results.columns.day).alias("day"), F.monotonically_increasing_id().alias("row")
    try:
        rows = table.frame.select(*columns, F.input_file_name().alias("file"))
    except AnalysisException:  # A source that joins tables has no single file for a row.
        rows = table.frame.select(*columns, F.lit("").alias("file"))
    all_dated = max(rows.agg(F.count("day")).collect()[0][0], 1)
    rows = rows.where(F.col("day").isNull() | (F.col("row") % (all_dated // _DATED_ROWS_TO_SORT + 1) == 0))
    folder = Window.partitionBy(F.regexp_replace("file", "[^/]*$", ""))
    before, after = (
        F.last((F.col("day") == F.lit(day)).cast("int"), ignorenulls=True).over(
            folder.orderBy(order("file"), order("row")).rowsBetween(Window.unboundedPreceding, 0)
        )
        for order in (F.asc, F.desc)
    )
    share = F.coalesce((before + after) / 2, before, after, F.lit(dated_rows / all_dated))
    return rows.select("day", share.alias("share")).where("day IS NULL").agg(F.sum("share")).collect()[0][0] or 0
