"""Collects a period's figures and writes them as one HTML page."""

from datetime import date
from itertools import pairwise
from pathlib import Path

from pyspark.sql import Window
from pyspark.sql import functions as F

from relcascade.analysis.compare import split_change
from relcascade.analysis.report.page import render_page
from relcascade.folders import atomic_write
from relcascade.tables import published
from relcascade.tables.history import QUALITY_CHECKS, RELEASES
from relcascade.tables.working import REJECTED_ROWS
from relcascade.warehouse.frames import Rows, collect_dicts, run_in_parallel
from relcascade.warehouse.period import Period, measurement_change

_WORST_QUERIES = 10
_RESULTS_SHOWN = 10
_FAILURES_SHOWN = 50
_SLICES_SHOWN = 60


def write_report(period: Period, path: Path | None = None) -> Path:
    """The trends cover the whole period, and the rest its last day. By default the page goes to the reports folder."""
    settings, today = period.warehouse.settings, period.only(period.days[-1])
    totals = today.read(published.ROOT_CAUSE_TOTALS).where("slice = 'all'")
    k = today.cut_off(None)
    trend = period.read(published.DAILY_NDCG).where(F.col("k") == k).where("slice = 'all'")
    slices = today.read(published.DAILY_NDCG).where(F.col("k") == k).where("slice != 'all'")
    parts = {
        "trend": lambda: collect_dicts(trend.orderBy("ranker", "day")),
        "slices": lambda: collect_dicts(
            slices.orderBy(F.desc("queries"), "slice", "slice_value", "ranker").limit(_SLICES_SHOWN)
        ),
        "rejected": lambda: collect_dicts(today.read(REJECTED_ROWS).groupBy("reason").count().orderBy("reason")),
        "releases": lambda: period.warehouse.read(RELEASES, release=today.published[0]["release"]).take(1),
        "changes": lambda: _changes(period, k),
        "stages": lambda: collect_dicts(today.read(published.ROUTING_ATTRIBUTION).orderBy("stage_order")),
        "grades": lambda: collect_dicts(period.read(published.LABELS).groupBy("day", "grade").count()),
        "causes": lambda: collect_dicts(totals.orderBy("ranker")),
        "checks": lambda: _checks(period),
        "worst": lambda: _worst_queries(today, min(k, _RESULTS_SHOWN)),
    }
    figures = dict(zip(parts, run_in_parallel(*parts.values()), strict=True))
    if path is None:
        path = Path(settings.storage.reports, f"{today}.html")
        path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as draft:
        draft.write_text(
            render_page(figures | {"days": period.published, "k": k, "breaks": _breaks(period)}, settings.scale),
            encoding="utf-8",
        )
    return path


def _breaks(period: Period) -> dict[date, str]:
    """The days whose NDCG can't be compared with that of the day before, with the reason."""
    pairs = pairwise(period.published)
    return {new["day"]: why for old, new in pairs if (why := measurement_change(period.warehouse, old, new))}


def _changes(period: Period, k: int) -> Rows:
    """Explains each ranker's change since the day before, if both days were measured in the same way."""
    if len(period.days) < 2 or period.days[-1] in _breaks(period):
        return []
    before, after = (period.only(day).read(published.QUERY_NDCG).where(F.col("k") == k) for day in period.days[-2:])
    return collect_dicts(split_change(before, after).orderBy("ranker"))


def _checks(period: Period) -> Rows:
    """Returns the failed checks of each day's live run and latest attempt, and the last day's passed checks."""
    checks = period.warehouse.read(QUALITY_CHECKS).where(F.col("day").between(period.days[0], period.days[-1]))
    is_live = F.col("run_id").isin([day["run_id"] for day in period.published])
    checks = checks.withColumns({"latest": F.max("run_id").over(Window.partitionBy("day")), "live": is_live})
    checks = checks.where("live OR run_id = latest")
    failures = checks.where("NOT passed").orderBy(F.desc("day"), F.desc("run_id"), "check").limit(_FAILURES_SHOWN)
    passes = checks.where(F.col("passed") & (F.col("run_id") == period.published[-1]["run_id"])).orderBy("check")
    return collect_dicts(failures) + collect_dicts(passes)


def _worst_queries(today: Period, results: int) -> Rows:
    causes = today.read(published.ROOT_CAUSES).where("traffic_lost > 0")
    key = ["ranker", "k", "locale", "query"]
    causes = causes.join(today.read(published.QUERY_NDCG).select(*key, "zero_result_rate"), key, "left")
    worst = collect_dicts(causes.orderBy(F.desc("traffic_lost"), "ranker", "locale", "query").limit(_WORST_QUERIES))
    return [row | {"results": shown} for row, shown in zip(worst, today.top_results(worst, results), strict=True)]
