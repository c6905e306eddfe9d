"""Runs the steps of one day in one process. The daily DAG runs the same steps as separate Spark jobs."""

import logging
import time
from datetime import date

from relcascade.daily.extract import extract
from relcascade.daily.publish import publish
from relcascade.daily.score import score_stage
from relcascade.release import Release
from relcascade.warehouse.run import Run, new_run_id
from relcascade.warehouse.store import Warehouse

log = logging.getLogger(__name__)


def run_day(warehouse: Warehouse, release: Release, day: date) -> Run:
    start = time.perf_counter()
    run = extract(warehouse, release, day, new_run_id())
    extracted = time.perf_counter()
    for stage in release.stage_names:
        score_stage(warehouse, run, stage)
    scored = time.perf_counter()
    publish(warehouse, run)
    seconds = extracted - start, scored - extracted, time.perf_counter() - scored
    log.info("Extract took %.0f s, the stages %.0f s, and publishing %.0f s.", *seconds)
    return run
