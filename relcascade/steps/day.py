"""A whole day in one process."""

from datetime import date

from relcascade.release import Release
from relcascade.steps.extract import extract
from relcascade.steps.publish import publish
from relcascade.steps.stage import score_stage
from relcascade.warehouse.run import Run, new_run_id
from relcascade.warehouse.store import Warehouse


def run_day(warehouse: Warehouse, release: Release, day: date) -> Run:
    run = extract(warehouse, release, day, new_run_id())
    for stage in release.stage_names:
        score_stage(warehouse, run, stage)
    publish(warehouse, run)
    return run
