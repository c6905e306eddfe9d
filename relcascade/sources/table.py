"""Opening a source and applying its `where`. Each error names the setting to correct."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from relcascade.config.data import ProductSource, ResultSource, Sources
from relcascade.errors import UserError
from relcascade.names import suggestion
from relcascade.sources import times
from relcascade.sources.columns import MALFORMED, Field, find, leaf_names
from relcascade.sources.files import Files
from relcascade.sources.times import Days
from relcascade.warehouse.session import cause_of

MALFORMED_ADVICE = (
    "A malformed line is cut short, or has more cells than the header. If it shows \ufffd, the file is not UTF-8: name "
    'its encoding, such as options = { encoding = "windows-1252" }.'
)
_HINTS = {
    "TABLE_OR_VIEW_NOT_FOUND": 'For a Hive table, set "spark.hadoop.hive.metastore.uris" in [spark.conf].',
    "(?i)DATA_SOURCE_NOT_FOUND.*delta": 'With format = "delta", Spark gets its jar, unless spark.packages is empty.',
}
# Spark raises these errors only once it reads the rows. They come from bad data, so a retry would fail again.
_BAD_DATA = re.compile(
    r"\[(FAILED_READ_FILE\.(PARQUET_COLUMN_DATA_TYPE_MISMATCH|CANNOT_READ_FILE_FOOTER)|CAST_INVALID_INPUT)\].*"
    r"|CSV header does not conform to the schema.(\n.*){4}"
)


@contextmanager
def explained_read_errors() -> Iterator[None]:
    try:
        yield
    except (PySparkException, Py4JJavaError) as error:
        if not (cause := _BAD_DATA.search(str(error))):
            raise
        raise UserError(
            f"Spark can't read a source: {cause[0].split(' SQLSTATE')[0]}\n"
            "Write that file again with the columns and types of the others, or correct the source's `where` or `sql`."
        ) from error


class SourceTable:
    """An opened source. Given `days`, it skips other days' partitions, but `frame` may still hold other days' rows."""

    def __init__(
        self, spark: SparkSession, sources: Sources, name: str, extra_columns: Sequence[str], days: Days | None = None
    ) -> None:
        source: ResultSource | ProductSource = getattr(sources, name)
        wanted = [*filter(None, source.columns.model_dump().values()), *source.slices, *extra_columns]
        self._setting, self._day_format, self._in_utc = f"sources.{name}", source.day_format, sources.time_zone == "UTC"
        self._spark, self._table_name = spark, source.table
        with self._errors_point_to("table, sql, path or format"):
            self.files = Files(spark, source, wanted) if source.path else None
            if self.files:
                self.frame = self.files.read(source.columns.day, days)
            else:
                self.frame = spark.sql(source.sql) if source.sql else spark.table(source.table or "")
            self._schema = self.frame.schema
        self.format = self.files.format if self.files else None
        self.marks_malformed = MALFORMED in self.frame.columns
        self.malformed = F.col(MALFORMED) if self.marks_malformed else F.lit(None).cast("string")
        if source.where:
            with self._errors_point_to("`where`, which is a condition in Spark SQL"):
                condition = F.expr(source.where)
                # The condition is null for a line that was cut short, and such a line must still be counted.
                self.frame = self.frame.where(condition | (condition.isNull() & self.malformed.isNotNull()))

    @contextmanager
    def _errors_point_to(self, keys: str) -> Iterator[None]:
        try:
            yield
        except (PySparkException, Py4JJavaError) as error:
            cause = cause_of(error)
            hint = next((f" {hint}" for pattern, hint in _HINTS.items() if re.search(pattern, cause)), "")
            raise UserError(f"Spark can't read [{self._setting}]: {cause}\nCorrect its {keys}.{hint}") from error

    def find(self, name: str) -> Field | None:
        return find(name, self._schema)

    def field(self, name: str | None, setting: str) -> Field:
        """Finds the column that `setting` names, which must hold values or arrays. An unset name gives nulls."""
        if name is None:
            return Field(F.lit(None), T.StringType())
        if (field := self.find(name)) is None:
            raise UserError(
                f"[{self._setting}] has no column '{name}', which {setting} names. "
                + suggestion(name, leaf_names(self._schema))
            )
        if (parts := leaf_names(field.kind, name)) != [name]:
            raise UserError(
                f"{setting} in [{self._setting}] names '{name}', which holds several fields. "
                f"Name one of them: {', '.join(parts)}."
            )
        return field

    def time(self, name: str, setting: str = "columns.day") -> Column:
        """Returns null where the time can't be parsed."""
        column, kind = self.field(name, setting)
        if isinstance(kind, T.LongType) and not self._in_utc and self.format != "json":
            # Spark reads Parquet's nanosecond timestamps as numbers, and loses the flag that says local time or UTC.
            column = F.when(column < times.NANOSECONDS, column)
        return times.timestamp(column, kind, self._day_format)

    def day(self, name: str) -> Column:
        column, kind = self.field(name, "columns.day")
        return (column if isinstance(kind, times.TIME_TYPES) else self.time(name)).cast("date")

    def may_be_on(self, name: str, days: Days) -> Column:
        """True for the rows of those days, and for the rows whose day can't be read."""
        (column, kind), (first, last) = self.field(name, "columns.day"), days
        if isinstance(kind, times.TIME_TYPES):  # Spark pushes a plain range down, and skips other days' files.
            start, end = F.lit(first).cast(kind), F.lit(last + timedelta(days=1)).cast(kind)
            return ((column >= start) & (column < end)) | column.isNull()
        # `between` would parse the day twice.
        may_be = F.coalesce(F.array_contains(F.sequence(F.lit(first), F.lit(last)), self.day(name)), F.lit(True))
        if others := self._other_iceberg_partitions(name, days):
            return (~column.isin(others) | column.isNull()) & may_be
        return may_be

    def _other_iceberg_partitions(self, name: str, days: Days) -> list[object]:
        """Lists the partition values that name other days, since Iceberg can't skip files by a parsed value.

        Leaving these out is safer than picking the days' own: files from before the table was partitioned have none.
        """
        if not self._table_name:
            return []
        try:
            partitions = self._spark.table(f"{self._table_name}.partitions").select("partition.*")
        except (PySparkException, Py4JJavaError):  # It is not a partitioned Iceberg table.
            return []
        if (field := find(name, partitions.schema)) is None:
            return []
        day = times.timestamp(field.column, field.kind, self._day_format).cast("date")
        return [value for (value,) in partitions.where(~day.between(*days)).select(field.column).distinct().collect()]
