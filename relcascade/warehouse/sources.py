"""The user's tables, read under our column names."""

from collections.abc import Mapping
from datetime import date, timedelta

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from relcascade.config.data import Source, Sources, Template
from relcascade.config.settings import Settings
from relcascade.errors import UserError
from relcascade.names import suggestion
from relcascade.warehouse.session import cause_of
from relcascade.warehouse.trec_run import read_trec_run

_NANOSECONDS = 10**17  # since 1970, in 1973


class _Reader:
    """One source. A column is looked up in any letter case, and a miss names the setting to mend."""

    def __init__(self, spark: SparkSession, name: str, sources: Sources) -> None:
        source: Source = getattr(sources, name)
        self._in_utc = sources.time_zone == "UTC"
        self._setting = f"sources.{name}"
        self._day_format = source.day_format
        try:
            if source.path and source.format == "trec":
                self.frame = read_trec_run(spark, source)
            elif source.path:
                self.frame = spark.read.format(source.format).options(**source.options).load(source.path)
            else:
                self.frame = spark.sql(source.sql) if source.sql else spark.table(source.table or "")
            self._fields = {field.name.lower(): field for field in self.frame.schema}
        except (PySparkException, Py4JJavaError) as error:
            raise UserError(
                f"Spark can't read [{self._setting}]: {cause_of(error)}\nMend its table, sql, path or format."
            ) from error

    def _column(self, name: str, setting: str) -> tuple[Column, T.DataType]:
        if name.lower() not in self._fields:
            raise UserError(
                f"[{self._setting}] has no column '{name}', which {setting} names. "
                + suggestion(name, self.frame.columns)
            )
        field = self._fields[name.lower()]
        return F.col("`" + field.name.replace("`", "``") + "`"), field.dataType

    def text(self, name: str | None, setting: str) -> Column:
        if name is None:
            return F.lit(None).cast("string")
        column, kind = self._column(name, setting)
        if isinstance(kind, T.FractionalType):  # An id stored as 123.0 is the id 123.
            whole = column.try_cast("decimal(38,0)")
            return F.when(whole == column, whole.cast("string")).otherwise(column.cast("string"))
        return column.cast("string")

    def trimmed(self, name: str | None, setting: str) -> Column:
        """Null where blank."""
        return F.nullif(F.trim(self.text(name, setting)), F.lit(""))

    def day(self, name: str) -> Column:
        column, kind = self._column(name, "columns.day")
        if isinstance(kind, T.LongType) and self._in_utc and not self._day_format:
            # Elsewhere they are ambiguous: Spark drops the mark that tells local times from instants.
            return F.when(
                column > _NANOSECONDS, F.timestamp_micros(F.call_function("div", column, F.lit(1000))).cast("date")
            )
        if self._day_format:
            return F.try_to_timestamp(column.cast("string"), F.lit(self._day_format)).cast("date")
        return F.try_to_timestamp(column.cast("string")).cast("date")

    def is_on(self, name: str, day: date) -> Column:
        column, kind = self._column(name, "columns.day")
        if isinstance(kind, T.DateType | T.TimestampType | T.TimestampNTZType):
            # A plain range, so that the source can skip other days' files.
            return (column >= F.lit(day).cast(kind)) & (column < F.lit(day + timedelta(days=1)).cast(kind))
        return self.day(name) == F.lit(day)


def _map(columns: Mapping[str, Column], value_type: str) -> Column:
    entries = [part for name, column in columns.items() for part in (F.lit(name), column.try_cast(value_type))]
    return F.create_map(*entries).cast(f"map<string,{value_type}>")


def read_results(spark: SparkSession, settings: Settings, day: date) -> DataFrame:
    """The day's log rows, unchecked: `position` and `impressions` are still text."""
    source = settings.sources.results
    reader = _Reader(spark, "results", settings.sources)
    names = source.columns
    return reader.frame.where(reader.is_on(names.day, day)).select(
        F.coalesce(reader.trimmed(names.ranker, "columns.ranker"), F.lit("default")).alias("ranker"),
        F.coalesce(reader.trimmed(names.locale, "columns.locale"), F.lit("")).alias("locale"),
        reader.text(names.query, "columns.query").alias("query"),
        reader.trimmed(names.product_id, "columns.product_id").alias("product_id"),
        reader.trimmed(names.position, "columns.position").alias("position"),
        reader.trimmed(names.impressions, "columns.impressions").alias("impressions"),
        _map({name: reader.text(name, "slices") for name in source.slices}, "string").alias("slices"),
        _map({name: reader.text(name, "features") for name in source.features}, "double").alias("features"),
    )


def describe_days(spark: SparkSession, settings: Settings) -> str:
    """For the message about an empty day: which days the source does hold."""
    source = settings.sources.results
    reader = _Reader(spark, "results", settings.sources)
    day = reader.day(source.columns.day)
    first, last, sample = reader.frame.agg(
        F.min(day), F.max(day), F.max(reader.text(source.columns.day, "columns.day"))
    ).collect()[0]
    if first is not None:
        return f"Its days run from {first} to {last}."
    if sample is None:
        return "It is empty."
    if sample.isdigit() and int(sample) > _NANOSECONDS:
        return "Its days are in nanoseconds, whose zone Spark can't tell. Write them with coerce_timestamps='us'."
    return f"Its days look like {sample!r}: set sources.results.day_format, such as 'yyyyMMdd'."


def read_products(spark: SparkSession, settings: Settings, day: date, template: Template) -> DataFrame:
    """`product_id`, `fields`, `product_slices`, and `locale` if both sources have one. Ids may repeat.

    Where the source holds daily snapshots, the latest one up to `day` is read.
    """
    source = settings.sources.products
    reader = _Reader(spark, "products", settings.sources)
    names = source.columns
    frame = reader.frame
    if names.day:
        days = reader.day(names.day)
        latest = frame.where(days <= F.lit(day)).agg(F.max(days)).collect()[0][0]
        if latest is None:
            raise UserError(
                f"[sources.products] has no snapshot on or before {day}. "
                "Check its columns.day and day_format, or load the snapshot."
            )
        frame = frame.where(reader.is_on(names.day, latest))
    fields = {"title": reader.text(names.title, "columns.title")}
    fields |= {name: reader.text(name, "template.product") for name in template.fields if name != "title"}
    columns = [
        reader.trimmed(names.product_id, "columns.product_id").alias("product_id"),
        _map(fields, "string").alias("fields"),
        _map({name: reader.text(name, "slices") for name in source.slices}, "string").alias("product_slices"),
    ]
    if names.locale:
        if not settings.sources.results.columns.locale:
            raise UserError(
                "The products have a locale and the results have none, so a title can't be chosen. "
                "Set sources.results.columns.locale, or read one locale's products with `sql`."
            )
        columns.append(F.coalesce(reader.trimmed(names.locale, "columns.locale"), F.lit("")).alias("locale"))
    return frame.select(*columns)
