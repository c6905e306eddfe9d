"""One step of a run, or a whole day, in a process that may kill itself and its JVM after some commit.

python -m tests.faults.victim SETTINGS.pickle DAY STEP RUN_ID [COMMITS]
"""

import os
import pickle
import signal
import sys
import threading
from datetime import date
from itertools import count
from pathlib import Path

from pyspark.sql import DataFrameWriterV2

from relcascade.daily.extract import extract
from relcascade.daily.pipeline import run_day
from relcascade.daily.publish import publish
from relcascade.daily.score import score_stage
from relcascade.entry import user_facing
from relcascade.scoring.stage_models import usable_release
from relcascade.warehouse.store import open_warehouse


def run_step(warehouse, day, step, run_id):
    if step == "day":
        run_day(warehouse, usable_release(warehouse.settings), day)
    elif step == "extract":
        extract(warehouse, usable_release(warehouse.settings), day, run_id)
    elif step == "publish":
        publish(warehouse, warehouse.run(day, run_id))
    else:
        score_stage(warehouse, warehouse.run(day, run_id), step)


def die_after(commits):
    overwrite, lock, done = DataFrameWriterV2.overwrite, threading.Lock(), count(1)

    def commit_then_die(self, condition):
        with lock:
            overwrite(self, condition)
            if next(done) == commits:
                os.killpg(0, signal.SIGKILL)

    DataFrameWriterV2.overwrite = commit_then_die


if __name__ == "__main__":
    settings, day, step, run_id, *commits = sys.argv[1:]
    if commits:
        die_after(int(commits[0]))
    with user_facing(), open_warehouse(pickle.loads(Path(settings).read_bytes())) as warehouse:
        run_step(warehouse, date.fromisoformat(day), step, run_id)
