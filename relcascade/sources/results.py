"""Reading one day of the search log, with one row for each result that was shown."""

import math
from datetime import date

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from relcascade.config.settings import Settings
from relcascade.errors import UserError
from relcascade.sources.columns import Field, as_map, element_type, trimmed
from relcascade.sources.table import SourceTable
from relcascade.sources.times import NANOSECONDS, Days
from relcascade.warehouse.inputs import normalized_locale

# The prefix avoids a clash between these temporary columns and the user's own.
_FAULT, _ROW, _TIME, _INDEX, _ID = (f"_relcascade_{name}" for name in ("fault", "row", "time", "index", "id"))
_NUMBER_WITH_COMMA = r"^\s*[-+]?[\d.]*,[\d.,]+([eE][-+]?\d+)?\s*$"


def open_log(spark: SparkSession, settings: Settings, days: Days | None = None) -> SourceTable:
    return SourceTable(spark, settings.sources, "results", settings.sources.results.features, days)


def readable(scanned: DataFrame) -> DataFrame:
    """A row whose only fault is its revenue stays, without revenue, since it was shown all the same."""
    return scanned.where(F.col("fault").isNull() | (F.col("fault") == "bad_revenue")).drop(
        "fault", "as_logged", "lines"
    )


def scan_log(spark: SparkSession, settings: Settings, day: date, last: date | None = None) -> DataFrame:
    """Returns a row for each result shown on the day, or from it to `last`. `position` and `impressions` are text.

    A search that found nothing is a row with no `product_id` and no `position`. If the log identifies its searches,
    rows also have `search_id`, and `page`, which orders the arrays of ids that belong to one search.

    Unreadable rows that may belong to the day are included, so that one pass finds both kinds. They have a `fault` and
    the text `as_logged`. The sum of `lines` is the number of source rows, before arrays were exploded.
    """
    days = day, last or day
    return _DayScan(open_log(spark, settings, days), settings).rows(days)


class _DayScan:
    def __init__(self, table: SourceTable, settings: Settings) -> None:
        self._table, self._source = table, settings.sources.results
        self._names = names = self._source.columns
        if table.format == "trec":
            defaults = {"ranker": names.ranker or "ranker", "search_id": names.search_id or "topic"}
            self._names = names.model_copy(update=defaults)
        self._ids = table.field(names.product_id, "columns.product_id")
        has_positions = not self._ids.is_array or ((field := table.find(names.position)) and field.is_array)
        if not has_positions and names.position != "position":
            raise UserError(
                f"columns.product_id in [sources.results] is an array, but '{names.position}' is not. "
                "Remove columns.position, and the order of the ids gives their positions."
            )
        self._position = names.position if has_positions else None
        if names.revenue and self._ids.is_array != table.field(names.revenue, "columns.revenue").is_array:
            raise UserError(
                "Of columns.product_id and columns.revenue in [sources.results], only one is an array, so nothing "
                "tells what each result earned. Set columns.revenue to a column with one amount for each id."
            )

    def rows(self, days: Days) -> DataFrame:
        table, names, source = self._table, self._names, self._source
        fault, as_logged = self._fault()
        frame = table.frame.where(table.may_be_on(names.day, days)).withColumn(_FAULT, fault)
        # After a quote that is never closed, Spark reads many lines as one row. Each of them counts as lost.
        lines = F.coalesce(F.size(F.split(table.malformed, "\n")), F.lit(1)) if table.marks_malformed else F.lit(1)
        search_id, page = trimmed(self._text(names.search_id, "columns.search_id")), F.lit(0)
        if self._ids.is_array:
            frame = frame.withColumns({_ROW: F.monotonically_increasing_id(), _TIME: table.time(names.day)})
            frame = frame.select("*", F.posexplode_outer(self._ids.column).alias(_INDEX, _ID))
            lines = F.when(F.col(_INDEX) > 0, 0).otherwise(lines)
            # A row without a search id gets its own. The leading space avoids a clash, since logged ids are trimmed.
            search_id = F.coalesce(search_id, F.concat(F.lit(" "), F.col(_ROW).cast("string")))
            page = F.struct(F.col(_TIME).alias("time"), F.col(_ROW).alias("row"))
        position = self._number(self._position, "columns.position") if self._position else F.col(_INDEX) + 1
        locale = normalized_locale(self._text(names.locale, "columns.locale")) if names.locale else F.lit("")
        revenue = self._number(names.revenue, "columns.revenue").try_cast("double")
        columns = {
            "ranker": F.coalesce(trimmed(self._text(names.ranker, "columns.ranker")), F.lit("default")),
            "locale": locale,
            "query": self._text(names.query, "columns.query"),
            "product_id": trimmed(self._text(names.product_id, "columns.product_id")),
            "position": position.cast("string"),
            "impressions": self._number(names.impressions, "columns.impressions"),
            "revenue": F.when(F.col(_FAULT).isNull() & ~F.isnan(revenue), revenue),
            "slices": as_map({name: self._text(name, "slices") for name in source.slices}, "string"),
            "features": as_map({name: self._number(name, "features") for name in source.features}, "double"),
            **({"search_id": search_id, "page": page} if names.search_id or self._ids.is_array else {}),
            "fault": F.col(_FAULT),
            "as_logged": F.when(F.col(_FAULT).isNotNull(), as_logged),
            "lines": lines,
        }
        return frame.select(*(column.alias(name) for name, column in columns.items()))

    def _fault(self) -> tuple[Column, Column]:
        """Returns the reason why a row can't be read (null for a good row), and the text to show as an example."""
        table, source = self._table, self._source
        # If the day comes from partition names that were already parsed, no row needs parsing again.
        is_undated = F.lit(False) if table.files and table.files.are_dated else table.day(self._names.day).isNull()
        fault = F.when(is_undated, F.when(table.malformed.isNull(), "bad_day").otherwise("undated_row"))
        fault = fault.when(table.malformed.isNotNull(), "malformed_row")
        texts = [table.malformed, F.when(is_undated, table.field(self._names.day, "columns.day").text())]
        numbers = [self._position, self._names.impressions, self._names.revenue, *source.features]
        for name in filter(None, [] if source.decimal else numbers):
            if (field := table.find(name)) and isinstance(field.kind, T.StringType):
                has_comma = field.column.contains(",") & field.column.rlike(_NUMBER_WITH_COMMA)
                fault = fault.when(has_comma, "ambiguous_number")
                texts.append(F.when(has_comma, field.column))
        if self._names.revenue:
            is_bad = self._has_bad_revenue(revenue := table.field(self._names.revenue, "columns.revenue"))
            fault = fault.when(is_bad, "bad_revenue")
            texts.append(F.when(is_bad, revenue.text()))
        return fault, F.coalesce(*texts)

    def _has_bad_revenue(self, field: Field) -> Column:
        """A blank or NaN means no revenue. Reading any other text as none would understate what a cut-off costs."""

        def is_bad(value: Column) -> Column:
            text = self._plain_number(Field(value, element_type(field.kind)).text(), field)
            return text.isNotNull() & F.coalesce(F.abs(text.try_cast("double")) == math.inf, F.lit(True))

        if not field.is_array:
            return is_bad(field.column)
        amounts = F.size(field.column)
        return F.exists(field.column, is_bad) | (amounts > 0) & (amounts != F.size(self._ids.column))

    def _text(self, name: str | None, setting: str) -> Column:
        """Reads a column as text. From an array as long as the array of ids, each result takes its own element."""
        field = self._table.field(name, setting)
        if not (field.is_array and self._ids.is_array):
            return field.text()
        element = Field(F.get(field.column, F.col(_INDEX)), element_type(field.kind))
        return F.when(F.size(field.column) == F.size(self._ids.column), element.text()).otherwise(field.text())

    def _number(self, name: str | None, setting: str) -> Column:
        return self._plain_number(self._text(name, setting), self._table.field(name, setting))

    def _plain_number(self, text: Column, field: Field) -> Column:
        """Returns text that Spark can cast: with a decimal point, and without thousands separators."""
        if (mark := self._source.decimal) and isinstance(element_type(field.kind), T.StringType):
            return F.translate(trimmed(text), ",." if mark == "," else ".,", ".")
        return trimmed(text)


def log_days(spark: SparkSession, settings: Settings) -> tuple[date | None, str, str]:
    """Scans the whole log. Returns its last day, a sentence about its days, and one about any rows without a day."""
    table, name = open_log(spark, settings), settings.sources.results.columns.day
    days = table.frame.select(table.day(name).alias("day"), table.field(name, "columns.day").text().alias("text"))
    is_undated = F.col("day").isNull()
    first, last, undated, sample = days.agg(
        F.min("day"), F.max("day"), F.count_if(is_undated), F.max(F.when(is_undated, F.col("text")))
    ).collect()[0]
    problem = f"The day of {undated:,} of its rows can't be read. {day_advice(sample)}" if undated else ""
    if last or undated:
        return last, f"Its days run from {first} to {last}." if last else "", problem
    return None, "No row of it meets its `where`." if settings.sources.results.where else "It is empty.", ""


def describe_days(spark: SparkSession, settings: Settings) -> str:
    """Says which days the log does hold, for the message about an empty day."""
    return " ".join(log_days(spark, settings)[1:]).strip()


def day_advice(sample: str | None) -> str:
    if sample is None:
        return "Those rows are cut short, or have no value in columns.day."
    if sample.isdecimal() and int(sample) >= NANOSECONDS:
        return "They are in nanoseconds, whose zone Spark can't tell. Write them with coerce_timestamps='us'."
    return f"They look like {sample[:80]!r}: set sources.results.day_format, such as 'dd/MM/yyyy'."
