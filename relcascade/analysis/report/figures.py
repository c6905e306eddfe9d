"""Collects a period's figures and writes them as one HTML page."""

from collections.abc import Iterable
from datetime import timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from relcascade.analysis.comparison.published import day_changes
from relcascade.analysis.queries import Graded, query_ids
from relcascade.analysis.report.page import render_page
from relcascade.folders import atomic_write
from relcascade.tables import published
from relcascade.tables.history import QUALITY_CHECKS, RELEASES
from relcascade.tables.working import REJECTED_ROWS
from relcascade.warehouse.frames import Rows
from relcascade.warehouse.period import Period

_WORST_QUERIES = 10
_RESULTS_SHOWN = 10
_FAILURES_SHOWN = 50
_SLICES_SHOWN = 60


def write_report(period: Period, path: Path | None = None) -> Path:
    """The trends cover the whole period, and the rest its last day. By default the page goes to the reports folder."""
    settings, today = period.settings, period.only(period.days[-1])
    k = today.cut_off(None)
    trend = sorted((row for row in period.totals if row["k"] == k), key=lambda row: (row["ranker"], row["day"]))
    slices = (batch.filter(pc.field("slice") != "all") for batch in today.scan(published.DAILY_NDCG, k=[k]))
    figures = {
        "days": period.published,
        "k": k,
        "breaks": period.breaks,
        "trend": trend,
        "slices": _largest(slices, _SLICES_SHOWN, "queries", "slice", "slice_value", "ranker"),
        "rejected": _counts(today.scan(REJECTED_ROWS, ["reason", "source_rows"]), ["reason"]),
        "releases": period.reader.rows(RELEASES, release=[today.published[0]["release"]])[:1],
        "changes": _changes(period, k),
        "stages": today.arrow(published.ROUTING_ATTRIBUTION).sort_by("stage_order").to_pylist(),
        "grades": _counts(period.scan(published.LABELS, ["day", "grade"]), ["day", "grade"]),
        "causes": today.arrow(published.ROOT_CAUSE_TOTALS, slice=["all"]).sort_by("ranker").to_pylist(),
        "checks": _checks(period),
        "worst": _worst_queries(today, k),
    }
    if path is None:
        path = Path(settings.storage.reports, f"{today}.html")
        path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as draft:
        draft.write_text(render_page(figures, settings.scale), encoding="utf-8")
    return path


def _largest(batches: Iterable[pa.Table], count: int, by: str, *tie_breaks: str) -> Rows:
    order = [(by, "descending"), *((name, "ascending") for name in tie_breaks)]
    tops = [batch.take(pc.sort_indices(batch, order)[:count]) for batch in batches]
    return pa.concat_tables(tops).sort_by(order)[:count].to_pylist() if tops else []


def _counts(batches: Iterable[pa.Table], names: list[str]) -> Rows:
    """The distinct values of `names` in order, each with its `count`. A row may stand for several `source_rows`."""

    def counted(batch: pa.Table) -> pa.Table:
        weights = batch["source_rows"].fill_null(1) if "source_rows" in batch.column_names else pa.repeat(1, len(batch))
        return summed(batch.select(names).append_column("count", weights))

    def summed(rows: pa.Table) -> pa.Table:
        return rows.group_by(names).aggregate([("count", "sum")]).rename_columns([*names, "count"])

    if not (parts := list(map(counted, batches))):
        return []
    return summed(pa.concat_tables(parts)).sort_by([(name, "ascending") for name in names]).to_pylist()


def _changes(period: Period, k: int) -> Rows:
    """Explains each ranker's change since the day before, if both days were measured in the same way."""
    if len(period.days) < 2 or period.days[-1] in period.breaks:
        return []
    return day_changes(period.only(*period.days[-2:]), k, sorted({row["ranker"] for row in period.totals}))


def _checks(period: Period) -> Rows:
    """Returns the failed checks of each day's live run and latest attempt, and the last day's passed checks."""
    days = [period.days[0] + timedelta(days) for days in range((period.days[-1] - period.days[0]).days + 1)]
    checks = sorted(period.reader.rows(QUALITY_CHECKS, day=days), key=lambda row: row["check"])
    checks.sort(key=lambda row: (row["day"], row["run_id"]), reverse=True)
    live, latest = {day["run_id"] for day in period.published}, {row["day"]: row["run_id"] for row in reversed(checks)}
    checks = [row | {"live": row["run_id"] in live} for row in checks]
    failures = [row for row in checks if not row["passed"] and (row["live"] or row["run_id"] == latest[row["day"]])]
    passes = [row for row in checks if row["passed"] and row["run_id"] == period.published[-1]["run_id"]]
    return failures[:_FAILURES_SHOWN] + passes


def _worst_queries(today: Period, k: int) -> Rows:
    causes = (batch.filter(pc.field("traffic_lost") > 0) for batch in today.scan(published.ROOT_CAUSES))
    if not (worst := _largest(causes, _WORST_QUERIES, "traffic_lost", "ranker", "locale", "query")):
        return []
    texts, key = {row["normalized_query"] for row in worst}, ("ranker", "locale", "normalized_query")
    lists = Graded.published(today, texts)
    rates = today.rows(published.QUERY_NDCG, [*key, "zero_result_rate"], k=[k], normalized_query=texts)
    empty = {tuple(map(row.get, key)): row["zero_result_rate"] for row in rates}
    return [
        row
        | {"zero_result_rate": empty.get(tuple(map(row.get, key)))}
        | {"results": lists.top_results(row["ranker"], query_id, min(k, _RESULTS_SHOWN))}
        for row, query_id in zip(worst, query_ids(pa.Table.from_pylist(worst)), strict=True)
    ]
