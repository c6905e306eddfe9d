"""Gathering a period's figures into one HTML page."""

from pathlib import Path

from pyspark.sql import functions as F

from relcascade.exchange.output import whole_file
from relcascade.marts.comparison import split_change
from relcascade.report.page import render_page
from relcascade.steps.period import Period
from relcascade.warehouse import published
from relcascade.warehouse.frames import Rows, few_rows, together
from relcascade.warehouse.lasting import QUALITY_CHECKS, RELEASES
from relcascade.warehouse.working import REJECTED_ROWS

_WORST_QUERIES = 10
_RESULTS_SHOWN = 10
_FAILURES_SHOWN = 50
_SLICES_SHOWN = 60


def write_report(period: Period, path: Path | None = None) -> Path:
    """The trends cover the period; the rest is of its last day. By default the page goes to the reports folder."""
    settings, today = period.warehouse.settings, period.only(period.days[-1])
    totals = today.read(published.ROOT_CAUSE_TOTALS).where("slice = 'all'")
    k = today.cut_off(None)
    trend = period.read(published.DAILY_NDCG).where(F.col("k") == k).where("slice = 'all'")
    slices = today.read(published.DAILY_NDCG).where(F.col("k") == k).where("slice != 'all'")
    parts = {
        "trend": lambda: few_rows(trend.orderBy("ranker", "day")),
        "slices": lambda: few_rows(
            slices.orderBy(F.desc("queries"), "slice", "slice_value", "ranker").limit(_SLICES_SHOWN)
        ),
        "rejected": lambda: few_rows(today.read(REJECTED_ROWS).groupBy("reason").count().orderBy("reason")),
        "releases": lambda: period.warehouse.read(RELEASES, release=today.published[0]["release"]).take(1),
        "changes": lambda: _changes(period, k),
        "stages": lambda: few_rows(today.read(published.ROUTING_ATTRIBUTION).orderBy("stage_order")),
        "grades": lambda: few_rows(period.read(published.LABELS).groupBy("day", "grade").count()),
        "causes": lambda: few_rows(totals.orderBy("ranker")),
        "checks": lambda: _checks(period),
        "worst": lambda: _worst_queries(today, min(k, _RESULTS_SHOWN)),
    }
    figures = dict(zip(parts, together(*parts.values()), strict=True))
    if path is None:
        path = Path(settings.storage.reports, f"{today}.html")
        path.parent.mkdir(parents=True, exist_ok=True)
    with whole_file(path) as draft:
        draft.write_text(render_page(figures | {"days": period.published, "k": k}, settings.scale), encoding="utf-8")
    return path


def _changes(period: Period, k: int) -> Rows:
    """Against the day before, if the same release labelled it."""
    if len(period.days) < 2 or period.published[-2]["release"] != period.published[-1]["release"]:
        return []
    before, after = (period.only(day).read(published.QUERY_NDCG).where(F.col("k") == k) for day in period.days[-2:])
    return few_rows(split_change(before, after).orderBy("ranker"))


def _checks(period: Period) -> Rows:
    """All of the last day's, and the period's latest failures, whether or not their runs published."""
    checks = period.warehouse.read(QUALITY_CHECKS).where(F.col("day").between(period.days[0], period.days[-1]))
    failures = checks.where("NOT passed").orderBy(F.desc("day"), F.desc("run_id"), "check").limit(_FAILURES_SHOWN)
    passes = checks.where(F.col("passed") & (F.col("run_id") == period.published[-1]["run_id"])).orderBy("check")
    return few_rows(failures) + few_rows(passes)


def _worst_queries(today: Period, results: int) -> Rows:
    causes = today.read(published.ROOT_CAUSES).where("traffic_lost > 0")
    worst = few_rows(causes.orderBy(F.desc("traffic_lost"), "ranker", "locale", "query").limit(_WORST_QUERIES))
    return [row | {"results": shown} for row, shown in zip(worst, today.top_results(worst, results), strict=True)]
