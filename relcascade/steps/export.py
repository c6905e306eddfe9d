"""A period's labels, lists and samples, streamed into files."""

from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import pyarrow.parquet as pq
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from relcascade.errors import UserError
from relcascade.exchange import opensearch, quepid, sheets, trec
from relcascade.exchange.output import whole_file
from relcascade.marts.comparison import QUERY
from relcascade.marts.labels import PAIR, RATED_PAIR
from relcascade.marts.samples import audit_sample, latest, review_sample
from relcascade.steps.people import People
from relcascade.steps.period import Period
from relcascade.warehouse.frames import stream, stream_rows
from relcascade.warehouse.published import LABELS, TRAINING_DATA
from relcascade.warehouse.working import PAIRS, RESULTS

T = TypeVar("T")
Writer = Callable[[Iterator[dict[str, Any]], Path], None]

_WRITERS: dict[str, Writer] = {
    "qrels": trec.write_qrels,
    "quepid-case": quepid.write_case,
    "quepid-book": quepid.write_book,
    "opensearch": opensearch.write_judgments,
}


def _with_query_id(rows: DataFrame) -> DataFrame:
    """The id is the same in every export, so a run file matches any qrels file. A query gets one spelling."""
    query_id = F.substring(F.sha2(F.concat_ws("\n", *QUERY), 256), 1, 16)
    return rows.withColumn("query_id", query_id).withColumn("query", F.max("query").over(Window.partitionBy(QUERY)))


def _not_empty(rows: Iterator[T], period: Period) -> Iterator[T]:
    if (first := next(rows, None)) is None:
        raise UserError(f"No pair of {period} is left to export. Widen the days, or loosen the other options.")
    return chain([first], rows)


def export_labels(period: Period, format: str, path: Path, split: str | None, locale: str | None) -> None:
    """`training_data` with each pair's latest label, a query's rows together."""
    rows = period.read(TRAINING_DATA).join(People(period.warehouse).reserved_queries(), "normalized_query", "left_anti")
    rows = rows.where(F.col("split") == split) if split else rows
    if locale is not None or format not in ("parquet", "qrels"):  # The other formats know a query by its text alone.
        locales = sorted(name for (name,) in rows.select("locale").distinct().collect())
        if locale not in locales and (locale is not None or len(locales) > 1):
            raise UserError(f"Give --locale one of: {', '.join(map(repr, locales))}.")
        rows = rows if locale is None else rows.where(F.col("locale") == locale)
    if format == "parquet" and (names := period.warehouse.settings.sources.results.features):
        means = (F.avg(F.try_element_at("features", F.lit(name))).alias(f"feature_{name}") for name in names)
        rows = rows.join(period.read(RESULTS).groupBy("day", *PAIR).agg(*means), ["day", *PAIR], "left")
    others = ["`" + name.replace("`", "``") + "`" for name in rows.columns if name not in (*RATED_PAIR, "run_id")]
    rows = _with_query_id(latest(rows, *others)).orderBy("query_id", "product_id")
    if format != "parquet":
        _WRITERS[format](_not_empty(stream_rows(rows.select("query_id", "query", "product_id", "grade")), period), path)
        return
    batches = _not_empty(stream(rows), period)
    first = next(batches)
    with whole_file(path) as draft, pq.ParquetWriter(draft, first.schema) as writer:
        for batch in chain([first], batches):
            writer.write_batch(batch)


def export_run(period: Period, ranker: str, path: Path) -> None:
    """The ranker's latest list for each query."""
    period.require_rankers(ranker)
    rows = period.read(RESULTS).where(F.col("ranker") == ranker)
    rows = rows.withColumn("last", F.max("day").over(Window.partitionBy(QUERY))).where("day = last")
    rows = _with_query_id(rows).select("query_id", "query", "product_id", "position", "ranker")
    trec.write_run(stream_rows(rows.orderBy("query_id", "position")), path)


def export_audit(period: Period, queries: int, seed: int, path: Path) -> None:
    # A day that filled a gap later would count as drawn from.
    if (period.days[-1] - period.days[0]).days >= len(period.days):
        raise UserError(f"An audit needs days without a gap, and these are {period}. Narrow --from and --to.")
    draw = sheets.Draw("audit", period.days[0], period.days[-1])
    rows = audit_sample(period.read(PAIRS), queries, f"audit {period} {seed}")
    sheets.write_sheet(_not_empty(stream_rows(rows), period), draw, period.warehouse.settings.scale, path)


def export_review(period: Period, pairs: int, below: float, path: Path) -> None:
    settings, key = period.warehouse.settings, ["day", *PAIR]
    traffic = period.read(RESULTS).groupBy(key).agg(F.sum("impressions").alias("impressions"))
    labelled = period.read(LABELS).join(period.read(PAIRS).select(*key, "product_text"), key).join(traffic, key)
    rows = review_sample(labelled, People(period.warehouse).overrides(settings.template), pairs, below)
    sheets.write_sheet(_not_empty(stream_rows(rows), period), sheets.Draw("override"), settings.scale, path)
