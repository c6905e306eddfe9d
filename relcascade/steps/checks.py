"""Recording a step's checks, stopping the run on a failure, and accepting one."""

import getpass
import json
import logging
import math
import shlex
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, date, datetime
from statistics import median
from typing import Any, get_args

from pyspark.sql import functions as F

from relcascade.config.running import Judgment
from relcascade.errors import UserError
from relcascade.quality.check import Check
from relcascade.quality.usual import Usual
from relcascade.terminal import printable
from relcascade.warehouse.frames import Rows, few_rows
from relcascade.warehouse.lasting import ACCEPTANCES, QUALITY_CHECKS
from relcascade.warehouse.published import PUBLISHED_DAYS
from relcascade.warehouse.run import Run
from relcascade.warehouse.store import Warehouse

log = logging.getLogger(__name__)

_USUAL_DAYS = 7
_SAMPLE_ROWS = 3
_SAMPLE_CHARACTERS = 120


def usual_days(warehouse: Warehouse, run: Run, same_release: bool = True) -> Usual:
    """The latest published days before the run's, and its own earlier publication."""
    published = warehouse.read(PUBLISHED_DAYS, **{"release": run.release} if same_release else {})
    published = published.where((F.col("day") <= F.lit(run.day)) & (F.col("run_id") != run.run_id))
    days = few_rows(published.orderBy(F.desc("day")).limit(_USUAL_DAYS))
    own, earlier = ([row for row in days if (row["day"] == run.day) == is_own] for is_own in (True, False))

    def usual(*groups: Rows) -> Usual:
        sizes = [median(row["source_rows"] for row in group) for group in groups if group]
        return Usual(sizes, [row["profile"] for group in groups for row in group if row["profile"]])

    if not earlier:
        return usual(own)
    accepted = warehouse.read(ACCEPTANCES).where(F.col("day").isin([row["day"] for row in earlier])).select("check")
    return replace(usual(own, earlier), accepted={name: usual(earlier[:1]) for (name,) in accepted.collect()})


def enforce(warehouse: Warehouse, run: Run, step: str, checks: Sequence[Check]) -> None:
    accepted = [] if all(check.passed for check in checks) else few_rows(warehouse.read(ACCEPTANCES, day=run.day))
    rows = [_row(warehouse, check, accepted) for check in checks]
    warehouse.replace_run(QUALITY_CHECKS, run, warehouse.rows(QUALITY_CHECKS, rows), step=step)
    failures = [row for row in rows if not row["passed"] and row["accepted"] is None]
    for row in [row for row in failures if not row["blocking"]]:
        log.warning("Warning for %s:\n%s", run.day, _describe(row))
    if blocking := [row for row in failures if row["blocking"]]:
        lines = [f"{run.day} stopped in {step}, and nothing new was published:", *map(_describe, blocking)]
        if all(_is_judgment(row["check"]) for row in blocking):
            names = shlex.join(printable(row["check"]) for row in blocking)
            lines.append(f"If the change is real: relcascade accept {names} --day {run.day} --reason '...'")
        raise UserError("\n".join(lines))


def _row(warehouse: Warehouse, check: Check, accepted: Rows) -> dict[str, Any]:
    reasons = (
        each["reason"]
        for each in accepted
        if each["check"] == check.name and math.isclose(each["value"], check.value, rel_tol=0.1)
    )
    sample = few_rows(check.sample().limit(_SAMPLE_ROWS)) if check.sample and not check.passed else []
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


def _is_judgment(name: str) -> bool:
    return name.split("_of_")[0] in get_args(Judgment)


def accept(warehouse: Warehouse, day: date, names: Sequence[str], reason: str) -> None:
    """Of the day's latest run."""
    checks = few_rows(warehouse.read(QUALITY_CHECKS, day=day))
    latest = max((row["run_id"] for row in checks), default=None)
    failed = {row["check"]: row for row in checks if row["run_id"] == latest and not row["passed"]}
    open_to_it = [name for name in failed if _is_judgment(name)]
    if unknown := [name for name in names if name not in open_to_it]:
        raise UserError(
            f"'{unknown[0]}' can't be accepted for {day}. The failures of its latest run that can are: "
            f"{', '.join(open_to_it) or 'none'}."
        )
    stamp = {"day": day, "reason": reason, "accepted_by": getpass.getuser(), "accepted_at": datetime.now(UTC)}
    rows = [{"check": name, "value": failed[name]["value"], **stamp} for name in names]
    warehouse.append(ACCEPTANCES, warehouse.rows(ACCEPTANCES, rows))
