"""Exports a period's training labels and ranked lists to files."""

from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from relcascade.errors import UserError
from relcascade.folders import atomic_write
from relcascade.formats import opensearch, quepid, trec
from relcascade.metrics.lists import QUERY
from relcascade.metrics.on_spark import query_batch
from relcascade.metrics.typical import TYPICAL_COLUMNS, typical_lists
from relcascade.release import Releases
from relcascade.tables.published import TRAINING_DATA
from relcascade.tables.table import PAIR, RATED_PAIR
from relcascade.tables.working import RESULTS
from relcascade.warehouse.frames import stream, stream_rows
from relcascade.warehouse.human_labels import HumanLabels
from relcascade.warehouse.period import Period, latest

T = TypeVar("T")
Writer = Callable[[Iterator[dict[str, Any]], Path], None]

_WRITERS: dict[str, Writer] = {
    "qrels": trec.write_qrels,
    "quepid-case": quepid.write_case,
    "opensearch": opensearch.write_judgments,
}


def _with_query_id(rows: DataFrame) -> DataFrame:
    """Gives each query one spelling, and an id that is the same in every export, so run and qrels files match."""
    query_id = F.substring(F.sha2(F.concat_ws("\n", *QUERY), 256), 1, 16)
    return rows.withColumn("query_id", query_id).withColumn("query", F.max("query").over(Window.partitionBy(QUERY)))


def require_rows(rows: Iterator[T], period: Period) -> Iterator[T]:
    if (first := next(rows, None)) is None:
        raise UserError(f"No pair of {period} is left to export. Widen the days, or loosen the other options.")
    return chain([first], rows)


def period_grade_names(period: Period) -> tuple[str, ...]:
    """Returns the grade names of the releases that labelled the days, since the settings may have changed."""
    settings, used = period.settings, {day["release"] for day in period.published}
    releases = Releases(settings.storage.releases)
    scales = {releases.load(name).scale.names for name in used.intersection(releases.names())}
    if len(scales) > 1:
        raise UserError(
            f"The days of {period} were labelled on different scales. Narrow --from and --to, "
            "or label them again with `relcascade backfill`."
        )
    return next(iter(scales), settings.scale.names)


def grade_name_column(grade: str, names: tuple[str, ...]) -> Column:
    return F.get(F.array(*map(F.lit, names)), grade)


def export_labels(period: Period, format: str, path: Path, split: str | None, locale: str | None) -> None:
    """Writes each pair's latest label from `training_data`, keeping the rows of a query together."""
    names = period_grade_names(period)
    rows = period.read(TRAINING_DATA).join(
        HumanLabels(period.warehouse).reserved_queries(), "normalized_query", "left_anti"
    )
    rows = rows.where(F.col("split") == split) if split else rows
    if locale is not None or format not in ("parquet", "qrels"):  # The other formats know a query by its text alone.
        locales = sorted(name for (name,) in rows.select("locale").distinct().collect())
        if locale not in locales and (locale is not None or len(locales) > 1):
            raise UserError(f"Give --locale one of: {', '.join(map(repr, locales))}.")
        rows = rows if locale is None else rows.where(F.col("locale") == locale)
    if format == "parquet" and (features := period.settings.sources.results.features):
        means = (F.avg(F.try_element_at("features", F.lit(name))).alias(f"feature_{name}") for name in features)
        rows = rows.join(period.read(RESULTS).groupBy("day", *PAIR).agg(*means), ["day", *PAIR], "left")
    others = ["`" + name.replace("`", "``") + "`" for name in rows.columns if name not in (*RATED_PAIR, "run_id")]
    rows = _with_query_id(latest(rows, *others)).orderBy("query_id", "product_id")
    if format == "quepid-book":
        rows = rows.select("query", "product_id", "grade", "best_position", "product_text")
        quepid.write_book(require_rows(stream_rows(rows), period), path, names)
        return
    if format != "parquet":
        _WRITERS[format](
            require_rows(stream_rows(rows.select("query_id", "query", "product_id", "grade")), period), path
        )
        return
    batches = require_rows(stream(rows.withColumn("grade_name", grade_name_column("grade", names))), period)
    first = next(batches)
    with atomic_write(path) as draft, pq.ParquetWriter(draft, first.schema) as writer:
        for batch in chain([first], batches):
            writer.write_batch(batch)


def export_run(period: Period, ranker: str, path: Path) -> None:
    """Writes the ranker's commonest list for each query, from the latest day that has one."""
    period.require_rankers(ranker)
    results = period.read(RESULTS).where(F.col("ranker") == ranker).select("day", *TYPICAL_COLUMNS)

    def typical(batch: pa.Table) -> pa.Table:
        return typical_lists(batch).drop_columns("share")

    batches = results.groupBy("day", query_batch(period.size(RESULTS) // len(period.days)))
    rows = batches.applyInArrow(typical, results.schema)
    rows = rows.withColumn("last", F.max("day").over(Window.partitionBy(QUERY))).where("day = last")
    # A run may name a product only once. Without its id, a repeat takes up its place and earns nothing.
    is_first = F.col("position") == F.min("position").over(Window.partitionBy(RATED_PAIR))
    rows = _with_query_id(rows.withColumn("product_id", F.when(is_first, F.col("product_id"))))
    rows = rows.select("query_id", "query", "product_id", "position", "ranker").orderBy("query_id", "position")
    trec.write_run(require_rows(stream_rows(rows), period), path)
