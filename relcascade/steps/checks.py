"""Recording a step's checks, and stopping the run on a failure."""

from collections.abc import Sequence
from dataclasses import asdict

from relcascade.errors import UserError
from relcascade.quality.check import Check
from relcascade.warehouse.lasting import QUALITY_CHECKS
from relcascade.warehouse.run import Run
from relcascade.warehouse.store import Warehouse


def enforce(warehouse: Warehouse, run: Run, step: str, checks: Sequence[Check]) -> None:
    rows = warehouse.rows(QUALITY_CHECKS, map(asdict, checks))
    warehouse.replace_run(QUALITY_CHECKS, run, rows, step=step)
    failures = [f"  {c.check} is {c.value:g} (bound {c.bound:g}). {c.advice}" for c in checks if not c.passed]
    if failures:
        raise UserError("\n".join([f"{run.day} stopped in {step}, and nothing was published:", *failures]))
