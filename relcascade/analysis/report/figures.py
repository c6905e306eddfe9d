"""Collects a period's figures and writes them as one HTML page."""

from collections import defaultdict
from datetime import date, timedelta
from itertools import takewhile
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from relcascade.analysis.report import verdicts
from relcascade.analysis.report.batches import counts, largest
from relcascade.analysis.report.faults import fault_groups
from relcascade.analysis.report.page import render_page
from relcascade.analysis.report.trend import restated_trend
from relcascade.folders import atomic_write
from relcascade.tables import published
from relcascade.tables.history import QUALITY_CHECKS, RELEASES
from relcascade.tables.working import REJECTED_ROWS
from relcascade.warehouse.frames import Rows
from relcascade.warehouse.period import Period

_RANKERS_JUDGED = 4
_DAYS_OF_A_CONTEST = 7
_FAILURES_SHOWN = 50
_SLICES_SHOWN = 60
_DEFECTS_SHOWN = 5
_SLICE = ("slice", "slice_value", "ranker")
_LATER_DAYS = 31


def write_report(period: Period, path: Path | None = None) -> Path:
    """The trends cover the whole period, and the rest its last day. By default the page goes to the reports folder."""
    page, path = render_page(report_figures(period), period.settings.scale), path or period.report_file("{day}.html")
    with atomic_write(path) as draft:
        draft.write_text(page, encoding="utf-8")
    return path


def report_figures(period: Period) -> dict[str, Any]:
    today = period.only(period.days[-1])
    k = today.cut_off(None)
    recent = _comparable_days(period, k)
    totals = sorted(
        (row for row in today.totals if row["k"] == k), key=lambda row: (-(row["ndcg"] or 0), row["ranker"])
    )
    largest_rankers = sorted(totals, key=lambda row: -row["queries"])[:_RANKERS_JUDGED]
    rankers = [row["ranker"] for row in totals if row in largest_rankers]
    yesterday = {row["ranker"] for row in period.totals if row["day"] in period.days[-2:-1]}
    changes = verdicts.changes(recent.only(*recent.days[-2:]), k, rankers) if len(recent.days) > 1 else []
    slices = (batch.filter(pc.field("slice") != "all") for batch in today.scan(published.DAILY_NDCG, k=[k]))
    return {
        "days": period.published,
        "k": k,
        "breaks": period.breaks,
        "totals": totals,
        "rankers": rankers,
        "vanished": sorted(yesterday - {row["ranker"] for row in totals}),
        "trend": restated_trend(period, k, rankers),
        "contests": verdicts.contests(recent, k, rankers),
        "changes": changes,
        "faults": fault_groups(today, k, changes),
        "causes": today.arrow(published.ROOT_CAUSE_TOTALS, slice=["all"]).sort_by("ranker").to_pylist(),
        "defects": _defects(today),
        "slices": largest(slices, _SLICES_SHOWN, "queries", *_SLICE).to_pylist(),
        "rejected": counts(today.scan(REJECTED_ROWS, ["reason", "source_rows"]), ["reason"]),
        "releases": period.reader.rows(RELEASES, release=[today.published[0]["release"]])[:1],
        "stages": today.arrow(published.ROUTING_ATTRIBUTION).sort_by("stage_order").to_pylist(),
        "grades": counts(period.scan(published.LABELS, ["day", "grade"]), ["day", "grade"]),
        "checks": _checks(period),
    }


def _comparable_days(period: Period, k: int) -> Period:
    """The latest days that `relcascade compare` would take together."""
    days, with_k = period.since_last_break().days, {row["day"] for row in period.totals if row["k"] == k}

    def is_like_the_last(day: date) -> bool:
        return day in with_k and period.only(day).metrics.relevant_grade == period.metrics.relevant_grade

    return period.only(*takewhile(is_like_the_last, reversed(days[-_DAYS_OF_A_CONTEST:])))


def _defects(today: Period) -> Rows:
    """The values of each slice that had the most defects. The slice `all` comes first."""
    tops = defaultdict(list)
    for batch in today.scan(published.DEFECTS):
        for name in batch["slice"].unique().to_pylist():
            rows = batch.filter(pc.field("slice") == name)
            tops[name].append(largest([rows], _DEFECTS_SHOWN, "defect_impressions", *_SLICE))
    names = sorted(tops, key=lambda name: (name != "all", name))
    return [
        row for name in names for row in largest(tops[name], _DEFECTS_SHOWN, "defect_impressions", *_SLICE).to_pylist()
    ]


def _checks(period: Period) -> Rows:
    """Returns the failed checks of each day's live run and latest attempt, and the last day's passed checks.

    A report of the latest published day also covers the days after it, which checks may have stopped.
    """
    is_latest = all(row["day"] <= period.days[-1] for row in period.reader.rows(published.PUBLISHED_DAYS))
    span = (period.days[-1] - period.days[0]).days + 1 + _LATER_DAYS * is_latest
    days = [period.days[0] + timedelta(days) for days in range(span)]
    checks = sorted(period.reader.rows(QUALITY_CHECKS, day=days), key=lambda row: row["check"])
    checks.sort(key=lambda row: (row["day"], row["run_id"]), reverse=True)
    live, latest = {day["run_id"] for day in period.published}, {row["day"]: row["run_id"] for row in reversed(checks)}
    checks = [row | {"live": row["run_id"] in live} for row in checks]
    failures = [row for row in checks if not row["passed"] and (row["live"] or row["run_id"] == latest[row["day"]])]
    passes = [row for row in checks if row["passed"] and row["run_id"] == period.published[-1]["run_id"]]
    return failures[:_FAILURES_SHOWN] + passes
