"""Parsing the times in a source: typed columns, ISO 8601 text, and Unix time in any unit."""

from datetime import date

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from relcascade.sources.columns import Field

Days = tuple[date, date]  # The first and the last day of a range.

TIME_TYPES = (T.DateType, T.TimestampType, T.TimestampNTZType)
# The years 1990 to 2100. In this range the units can't be confused, and a placeholder such as 0 is not a time.
_EPOCH_SECONDS = (631_152_000, 4_102_444_800)
NANOSECONDS = _EPOCH_SECONDS[0] * 10**9
_DATE = r"(\d{4})[-/.]?(\d\d)[-/.]?(\d\d)"
_CLOCK = r"(\d\d)(?::?(\d\d))?(?::?(\d\d))?(?:[.,](\d+))?"
_ZONE = r"\s*([A-Z+-][^\s\[]*)?(?:\[.*\]| [A-Z]+)?"  # Java and Go put the zone's name after the offset.
_ISO = rf"^{_DATE}(?:[T ]{_CLOCK}{_ZONE})?$"


def timestamp(column: Column, kind: T.DataType, day_format: str | None = None) -> Column:
    """Returns null where the value can't be parsed. A time without a zone is in the Spark session's zone."""
    if isinstance(kind, TIME_TYPES):
        return column.cast("timestamp")
    text, is_number = F.trim(Field(column, kind).text()), isinstance(kind, T.NumericType)
    attempts = [F.try_to_timestamp(text, F.lit(day_format))] if day_format else []
    if not is_number:
        # Spark's own cast is fastest. Without the guard, it would read `2026` as New Year's Day and `10:30` as today.
        attempts.append(F.when(text.like("____-%-%"), F.try_to_timestamp(text)))
    return F.coalesce(*attempts, _from_epoch((column if is_number else text).try_cast("double")), _from_iso(text))


def _from_epoch(number: Column) -> Column:
    low, high = _EPOCH_SECONDS
    by_unit = (
        F.when(number.between(low * per_second, high * per_second), number * (1e6 / per_second))
        for per_second in (1.0, 1e3, 1e6, 1e9)
    )
    return F.timestamp_micros(F.coalesce(*by_unit).cast("long"))


def _from_iso(text: Column) -> Column:
    """Parses the forms that Spark's cast can't, such as `2026-01-05T10:30Z` and `20260105T103000`."""
    text = F.upper(text)
    extended = F.regexp_replace(text, _ISO, "$1-$2-$3 $4:$5:$6.$7$8")
    return F.when(text.rlike(_ISO), F.try_to_timestamp(F.regexp_replace(extended, r"(?<=[ :.])(?!\d)", "0")))
