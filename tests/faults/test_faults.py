"""Real processes die, overlap and run out of space. After each fault and a retry, the tables are a clean run's."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from datetime import date
from itertools import product
from pathlib import Path

import pandas as pd
import psutil
import pyspark
import pytest
from py4j.protocol import Py4JJavaError

from relcascade.daily.pipeline import run_day
from relcascade.errors import EXIT_USER_ERROR
from relcascade.tables.published import LABELS, PUBLISHED
from relcascade.warehouse.period import Period
from relcascade.warehouse.run import new_run_id
from tests.faults.victim import run_step
from tests.kit import WORDS, colour_examples
from tests.shops import OWN_WORK

pytestmark = pytest.mark.long

DAYS = [date(2026, 1, day) for day in (1, 2, 3)]
QUERIES = list(map(" ".join, product(WORDS[20:23], WORDS[6:18])))
TITLES = {str(number): text for number, text in enumerate(colour_examples()["product_text"].unique()[:10])}
LOG = [(day, "a", q, p, int(p)) for day in DAYS for q in QUERIES[3 * day.day :][:24] for p in TITLES]
CHUNK = 80
CONF = {"spark.python.daemon.module": "tests.spy_daemon", "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1"}


@pytest.fixture(scope="module")
def clean(new_shop):
    shop = new_shop()
    shop.write(LOG, TITLES)
    release = shop.release()
    for day in DAYS:
        run_day(shop.warehouse, release, day)
    return shop


@pytest.fixture
def copy(clean, new_shop):
    def build(master="local[2]"):
        shop = new_shop(scoring={"chunk_rows": CHUNK}, spark={"master": master, "conf": CONF})
        shop.write(LOG, TITLES)
        shutil.copytree(clean.folder / "releases", shop.folder / "releases")
        (shop.folder / "settings").write_bytes(pickle.dumps(shop.settings))
        return shop

    return build


def assert_as_clean(shop, clean, days=DAYS[:1]):
    """The two shops score in different batches, which may change a probability's last bit."""
    for table, day in product(PUBLISHED, days):
        ours, theirs = (
            each.table(table, day=day)
            .sort_values(list(table.key), ignore_index=True)
            .drop(columns=list(OWN_WORK), errors="ignore")
            for each in (shop, clean)
        )
        pd.testing.assert_frame_equal(ours, theirs, rtol=0, atol=1e-5)


def start(shop, *arguments):
    command = [sys.executable, "-m", "tests.faults.victim", shop.folder / "settings", *map(str, arguments)]
    cluster = {"SPARK_HOME": pyspark.__path__[0], "SPARK_SCALA_VERSION": "2.13", "SPARK_WORKER_DIR": str(shop.folder)}
    return psutil.Popen(command, start_new_session=True, env=os.environ | cluster | {"PYTHONPATH": str(Path.cwd())})


def wait_for_scores(spy_log, process, batches):
    while not (spy_log.exists() and spy_log.read_text().count('"rows": [') >= batches):
        assert process.poll() is None
        time.sleep(0.01)


def finish(shop, run_id, *steps):
    for step in steps:
        run_step(shop.warehouse, DAYS[0], step, run_id)


def test_kill_9_in_each_step(clean, copy, spy_log):
    shop, run_id = copy(), new_run_id()
    assert start(shop, DAYS[0], "extract", run_id, 3).wait() == -signal.SIGKILL
    finish(shop, run_id, "extract")
    wait_for_scores(spy_log, victim := start(shop, DAYS[0], "encoder", run_id), 3)  # Two tasks make a chunk.
    os.killpg(victim.pid, signal.SIGKILL)
    finish(shop, run_id, "encoder")
    times = Counter(shop.seen()["encoder"])
    assert 0 < times.total() - len(times) <= 1.1 * CHUNK
    finish(shop, run_id, "middle", "large", "publish")
    assert_as_clean(shop, clean)

    finish(shop, rerun := new_run_id(), "extract", *shop.models)
    assert start(shop, DAYS[0], "publish", rerun, 6).wait() == -signal.SIGKILL
    runs = [tuple(set(shop.table(table)["run_id"])) for table in PUBLISHED]
    assert set(runs) == {(run_id,), (rerun,)}
    assert_as_clean(shop, clean)
    period = Period.between(shop.warehouse, None, None)
    assert {period.read(table).first()["run_id"] for table in PUBLISHED} == {run_id}
    finish(shop, rerun, "publish")
    assert {each for table in PUBLISHED for each in shop.table(table)["run_id"]} == {rerun}
    assert_as_clean(shop, clean)


def test_an_executor_killed_mid_stage(clean, copy, spy_log):
    shop, run_id = copy("local-cluster[2,1,1024]"), new_run_id()
    finish(shop, run_id, "extract")
    wait_for_scores(spy_log, driver := start(shop, DAYS[0], "encoder", run_id), 1)
    executors = [each for each in driver.children(True) if "CoarseGrainedExecutorBackend" in " ".join(each.cmdline())]
    executors[0].kill()
    assert (len(executors), driver.wait()) == (2, 0)
    finish(shop, run_id, "middle", "large", "publish")
    assert_as_clean(shop, clean)


def test_a_write_that_finds_no_space(clean, copy):
    shop, run_id = copy(), new_run_id()
    finish(shop, run_id, "extract", *shop.models)
    (disk := shop.folder / "warehouse" / "relcascade" / "labels" / "data").mkdir(parents=True)
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4k", "tmpfs", disk], check=False).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    try:
        with pytest.raises(Py4JJavaError, match="No space left"):
            finish(shop, run_id, "publish")
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)
    assert shop.table(LABELS).empty
    assert shop.table(PUBLISHED[-1]).empty
    finish(shop, run_id, "publish")
    assert_as_clean(shop, clean)


def test_three_days_at_once_and_one_of_them_twice(clean, copy):
    shop = copy("local[1]")
    codes = [each.wait() for each in [start(shop, day, "day", "") for day in (*DAYS, DAYS[0])]]
    assert codes[1:3] == [0, 0]
    assert sorted([codes[0], codes[3]]) in ([0, 0], [0, EXIT_USER_ERROR])
    assert_as_clean(shop, clean, DAYS)
    assert len({each for table in PUBLISHED for each in shop.table(table, day=DAYS[0])["run_id"]}) == 1
