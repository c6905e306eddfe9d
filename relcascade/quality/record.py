"""Recording a step's checks, stopping the run on a failure, and accepting one."""

import getpass
import json
import logging
import math
import shlex
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, date, datetime
from typing import Any, get_args

from pyspark.sql import functions as F

from relcascade.config.running import ConfigurableCheck
from relcascade.errors import UserError
from relcascade.quality.baseline import WEEKS_COMPARED, Baseline, expected_row_counts
from relcascade.quality.check import Check
from relcascade.tables.history import ACCEPTANCES, QUALITY_CHECKS
from relcascade.tables.published import PUBLISHED_DAYS
from relcascade.terminal import printable
from relcascade.warehouse.frames import Rows, collect_dicts
from relcascade.warehouse.run import Run
from relcascade.warehouse.store import Warehouse

log = logging.getLogger(__name__)

_BASELINE_DAYS = 7
_SAMPLE_ROWS = 3
_SAMPLE_CHARACTERS = 120


def load_baseline(warehouse: Warehouse, run: Run, same_release: bool = True) -> Baseline:
    """Builds the baseline from the latest published days before the run's day, and any earlier run of that day."""
    published = warehouse.read(PUBLISHED_DAYS, **{"release": run.release} if same_release else {})
    published = published.where((F.col("day") <= F.lit(run.day)) & (F.col("run_id") != run.run_id))
    days = collect_dicts(published.orderBy(F.desc("day")).limit(_BASELINE_DAYS * (WEEKS_COMPARED + 2)))
    own, earlier = ([row for row in days if (row["day"] == run.day) == is_own] for is_own in (True, False))
    sizes, earlier = {row["day"]: row["source_rows"] for row in earlier}, earlier[:_BASELINE_DAYS]

    def baseline(own: Rows, earlier: Rows) -> Baseline:
        normal = [row["source_rows"] for row in own] + expected_row_counts(
            run.day, [row["day"] for row in earlier], sizes
        )
        return Baseline(normal, [row["profile"] for row in (*own, *earlier) if row["profile"]], days=earlier)

    if not earlier:
        return baseline(own, [])
    accepted = warehouse.read(ACCEPTANCES).where(F.col("day").isin([row["day"] for row in earlier])).select("check")
    return replace(baseline(own, earlier), accepted={name: baseline([], earlier[:1]) for (name,) in accepted.collect()})


def enforce_checks(warehouse: Warehouse, run: Run, step: str, checks: Sequence[Check]) -> None:
    accepted = [] if all(check.passed for check in checks) else collect_dicts(warehouse.read(ACCEPTANCES, day=run.day))
    rows = [_row(warehouse, check, accepted) for check in checks]
    warehouse.replace_run(QUALITY_CHECKS, run, warehouse.rows(QUALITY_CHECKS, rows), step=step)
    failures = [row for row in rows if not row["passed"] and row["accepted"] is None]
    for row in [row for row in failures if not row["blocking"]]:
        log.warning("Warning for %s:\n%s", run.day, _describe(row))
    if blocking := [row for row in failures if row["blocking"]]:
        lines = [f"{run.day} stopped in {step}, and nothing new was published:", *map(_describe, blocking)]
        if all(_is_configurable(row["check"]) for row in blocking):
            names = shlex.join(printable(row["check"]) for row in blocking)
            lines.append(f"If the change is real: relcascade accept {names} --day {run.day} --reason '...'")
        raise UserError("\n".join(lines))


def _row(warehouse: Warehouse, check: Check, accepted: Rows) -> dict[str, Any]:
    reasons = (
        each["reason"]
        for each in accepted
        if each["check"] == check.name and math.isclose(each["value"], check.value, rel_tol=0.1)
    )
    sample = collect_dicts(check.sample().limit(_SAMPLE_ROWS)) if check.sample and not check.passed else []
    return {
        "check": check.name,
        "value": check.value,
        "bound": check.bound,
        "passed": bool(check.passed),
        "blocking": check.kind is None or warehouse.settings.checks.blocks(check.kind),
        "accepted": None if check.passed else next(reasons, None),
        "advice": check.advice,
        "sample": [
            json.dumps({name: _short(each) for name, each in row.items()}, ensure_ascii=False) for row in sample
        ],
    }


def _short(value: object) -> object:
    return value[:_SAMPLE_CHARACTERS] if isinstance(value, str) else value


def _describe(row: dict[str, Any]) -> str:
    lines = [f"  {row['check']} is {row['value']:.4g} (bound {row['bound']:.4g}). {row['advice']}"]
    return "\n".join(map(printable, [*lines, *(f"    {each}" for each in row["sample"])]))


def _is_configurable(name: str) -> bool:
    return name.split("_of_")[0] in get_args(ConfigurableCheck)


def accept(warehouse: Warehouse, day: date, names: Sequence[str], reason: str) -> None:
    """Records that a user accepts these failed checks of the day's latest run."""
    checks = collect_dicts(warehouse.read(QUALITY_CHECKS, day=day))
    latest = max((row["run_id"] for row in checks), default=None)
    failed = {row["check"]: row for row in checks if row["run_id"] == latest and not row["passed"]}
    acceptable = [name for name in failed if _is_configurable(name)]
    if unknown := [name for name in names if name not in acceptable]:
        raise UserError(
            f"'{unknown[0]}' can't be accepted for {day}. The failures of its latest run that can are: "
            f"{', '.join(acceptable) or 'none'}."
        )
    stamp = {"day": day, "reason": reason, "accepted_by": getpass.getuser(), "accepted_at": datetime.now(UTC)}
    rows = [{"check": name, "value": failed[name]["value"], **stamp} for name in names]
    warehouse.append(ACCEPTANCES, warehouse.rows(ACCEPTANCES, rows))
