"""Reading the product catalogue as it stood on a day, and choosing one row for each product."""

import logging
import re
from datetime import date, timedelta
from functools import partial

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from relcascade.config.data import Template
from relcascade.config.settings import Settings
from relcascade.errors import UserError
from relcascade.sources.columns import as_map, leaf_names, trimmed
from relcascade.sources.table import MALFORMED_ADVICE, SourceTable
from relcascade.sources.times import TIME_TYPES, Days
from relcascade.warehouse.inputs import normalized_locale, product_text

log = logging.getLogger(__name__)

SNAPSHOT_ADVICE = (
    "Only the catalogue's latest snapshot is read. If its columns.day is the time of each product's last change, "
    "name that column in columns.updated_at instead."
)
_DAYS_BACK = (0, 1, 7)
# A column with such a name suggests that a product's rows are versions or translations. The keys are the settings.
_LIKELY_NAMES = {"updated_at": "updated|modified|changed|valid_?from", "locale": r"locale|language|\blang\b"}


def read_products(spark: SparkSession, settings: Settings, day: date, template: Template) -> DataFrame:
    return Products(spark, settings, day, template).rows


class Products:
    """`rows` has `product_id`, `fields` and `product_slices`, plus `locale` and `recency` if the settings map them.

    A product may have several rows. If the source holds daily snapshots, the latest one up to `day` is read.
    """

    def __init__(self, spark: SparkSession, settings: Settings, day: date, template: Template) -> None:
        self._settings, source = settings, settings.sources.products
        self._names = names = source.columns
        if names.locale and not settings.sources.results.columns.locale:
            raise UserError(
                "The products have a locale and the results have none, so a title can't be chosen. Set "
                "sources.results.columns.locale, or replace the products' columns.locale with a `where` for one locale."
            )
        others = [name for name in template.fields if name != "title"]
        self._open(spark, others, day)
        table = self._table
        fields = {"title": table.field(names.title, "columns.title").text()}
        fields |= {name: table.field(name, "template.product").text() for name in others}
        slices = {name: table.field(name, "slices").text() for name in source.slices}
        self._columns = [
            trimmed(table.field(names.product_id, "columns.product_id").text()).alias("product_id"),
            as_map(fields, "string").alias("fields"),
            as_map(slices, "string").alias("product_slices"),
        ]
        if names.locale:
            self._columns.append(normalized_locale(table.field(names.locale, "columns.locale").text()).alias("locale"))
        if names.updated_at:
            self._columns.append(_recency(table.time(names.updated_at, "columns.updated_at"), day).alias("recency"))
        has_day = table.day(names.day).isNotNull() if names.day else F.lit(True)
        self._readable = self._frame.where(table.malformed.isNull() & has_day)
        self.rows = self._readable.select(*self._columns)

    def _open(self, spark: SparkSession, fields: list[str], day: date) -> None:
        open_source = partial(SourceTable, spark, self._settings.sources, "products", fields)
        self._table = table = open_source((day, day))
        self._frame = table.frame
        if not (name := self._names.day):
            return

        def holding(days: Days | None) -> SourceTable:
            is_opened_by_day = table.files and table.files.partitions(name)
            return open_source(days) if is_opened_by_day and days != (day, day) else table

        # Looking back in steps spares a day from reading every earlier snapshot.
        recent = [(day - timedelta(days=back), day) for back in _DAYS_BACK if day < date.max]
        found = (_latest_snapshot(holding(days), name, days, day) for days in (*recent, None))
        if (latest := next(filter(None, found), None)) is None:
            raise UserError(
                f"[sources.products] has no snapshot on or before {day}. "
                f"Check its columns.day and day_format, or load the snapshot. {SNAPSHOT_ADVICE}"
            )
        self._table = holding((latest, latest))
        self._frame = self._table.frame.where(self._table.may_be_on(name, (latest, latest)))

    def check(self, shown: DataFrame | None = None) -> None:
        """Warns of unreadable rows, and of `shown` products with several titles. Raises if labels would be wrong."""
        self._check_unreadable_rows()
        if not (self._names.updated_at and self._names.locale):
            self._check_conflicting_titles(shown)

    def _check_unreadable_rows(self) -> None:
        table = self._table
        texts = [table.malformed] if table.marks_malformed else []
        for name in filter(None, [self._names.day, self._names.updated_at]):
            if (field := table.find(name)) and not isinstance(field.kind, TIME_TYPES):
                texts.append(F.when(table.time(name).isNull(), trimmed(field.text())))
        if not texts:
            return
        text = F.coalesce(*texts)
        rows, bad, example = self._frame.agg(F.count("*"), F.count(text), F.max(text)).collect()[0]
        if bad:
            message = (
                f"{bad:,} of the {rows:,} rows of [sources.products] can't be read, such as {example[:120]!r}. "
                f"For a time in another spelling, set its day_format. {MALFORMED_ADVICE}"
            )
            checks = self._settings.checks
            if bad / rows > checks.max_unreadable_share and checks.blocks("unreadable_share"):
                raise UserError(message)
            log.warning("%s", message)

    def _check_conflicting_titles(self, shown: DataFrame | None) -> None:
        key, title = product_key(self.rows), trimmed(F.col("fields")["title"])
        version = [*key, "recency"] if self._names.updated_at else key
        digest = F.when(title.isNotNull(), F.xxhash64(F.lower(title)))
        titles = self.rows.groupBy(version).agg((F.min(digest) != F.max(digest)).alias("differ"))
        if (conflicts := titles.where("differ AND product_id IS NOT NULL")).isEmpty():
            return
        if shown is not None:
            conflicts = conflicts.join(shown.select(key), key, "left_semi")
        if not (examples := conflicts.orderBy(*key).take(1)):
            return
        hints = {
            name: setting
            for name in leaf_names(self._frame.schema)
            for setting, pattern in _LIKELY_NAMES.items()
            if re.search(pattern, name.lower()) and not getattr(self._names, setting)
        }
        values = F.array(*(self._table.field(name, "").text() for name in hints)).alias("values")
        rows = self._readable.select(*self._columns, values)
        rows = rows.where(F.struct(*key) == F.struct(*(F.lit(examples[0][name]).alias(name) for name in key)))
        counts = (F.count_distinct(F.struct(F.get("values", place))) for place in range(len(hints)))
        first, second, *value_counts = rows.agg(F.min(title), F.max(title), *counts).collect()[0]
        message = (
            f"[sources.products] gives several titles for {conflicts.count():,} product(s). "
            f"Product {examples[0]['product_id']!r} is both {first[:80]!r} and {second[:80]!r}."
        )
        for (name, setting), count in zip(hints.items(), value_counts, strict=True):
            if count > 1:
                raise UserError(
                    f"{message} Its rows differ in '{name}'. Set sources.products.columns.{setting} = \"{name}\", "
                    "or select one row for each product with `where`."
                )
        log.warning("%s The longest is graded. To choose, set columns.updated_at, columns.locale or `where`.", message)


def _latest_snapshot(table: SourceTable, name: str, within: Days | None, last: date) -> date | None:
    rows = table.frame.where(table.may_be_on(name, within)) if within else table.frame
    return (
        rows.select(table.day(name).alias("day")).where(F.col("day") <= F.lit(last)).agg(F.max("day")).collect()[0][0]
    )


def _recency(updated_at: Column, day: date) -> Column:
    """A sort key that is highest for the latest row up to the end of `day`. A row without a time counts as the oldest.

    Rows from after `day` rank last, earliest first. A backfill needs them if the catalogue stores no history.
    """
    is_later, micros = updated_at.cast("date") > F.lit(day), F.unix_micros(updated_at)
    return F.when(is_later, -micros).otherwise(F.greatest(micros, F.lit(0)))


def product_key(products: DataFrame) -> list[str]:
    return ["locale", "product_id"] if "locale" in products.columns else ["product_id"]


def catalogue(products: DataFrame, wanted: DataFrame, template: Template, *columns: str) -> DataFrame:
    """Returns one row for each `wanted` product, with its `product_text` and `columns`.

    If a product has several rows, the most recent wins, and then the one with the longest text.
    """
    key = product_key(products)
    shown = products.join(wanted.select(key), key, "left_semi")
    texts = shown.withColumn("product_text", product_text(template, "fields"))
    recency = ["recency"] if "recency" in products.columns else []
    rank = F.struct(*recency, F.length("product_text"), "product_text", F.to_json("product_slices"))
    best = F.max_by(F.struct("product_text", *columns), rank)
    return texts.groupBy(key).agg(best.alias("best")).select(*key, "best.*", F.lit(True).alias("found"))
