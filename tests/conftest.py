import gc
import logging
import os

import pytest
from hypothesis import settings as hypothesis_settings

from tests.kit import JAVA_OPTIONS, TINY_DATA, make_settings

pytest_plugins = ["tests.shops", "tests.inbox"]

# Tiny models gain nothing from threads, and threads that wait for a busy core make them many times slower.
os.environ["OMP_NUM_THREADS"] = "1"
hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")
logging.getLogger("py4j").setLevel(logging.WARNING)  # Importing Airflow would let it log after pytest has ended.


def pytest_collection_modifyitems(items):
    """Marks the tests that need Spark, and orders the files for two workers.

    One worker runs the DAGs, which is the longest file. Meanwhile the other takes the files that need Spark, so
    that they share one JVM. The short files come last, and even out the two workers.
    """
    on_spark = [item for item in items if "spark" in item.fixturenames]
    for item in on_spark:
        item.add_marker(pytest.mark.slow)
    spark_files = {item.path for item in on_spark}
    places = {"test_runs.py": 0, "test_corrections.py": 2}  # The second changes a shop that other files read.
    items.sort(key=lambda item: places.get(item.path.name, 1 if item.path in spark_files else 3))


def pytest_collection_finish():
    gc.freeze()  # Otherwise each full collection would walk through all of torch, transformers and Airflow.


def pytest_unconfigure():
    gc.unfreeze()


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["RELCASCADE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def spy_log(tmp_path_factory):
    path = tmp_path_factory.mktemp("spy") / "log.jsonl"
    os.environ["RELCASCADE_SPY_LOG"] = str(path)
    return path


@pytest.fixture(scope="session")
def spark(tmp_path_factory, spy_log):
    from relcascade.warehouse.session import start_spark

    conf = TINY_DATA | {"spark.python.daemon.module": "tests.spy_daemon", "spark.driver.extraJavaOptions": JAVA_OPTIONS}
    settings = make_settings(tmp_path_factory.mktemp("spark"), spark={"master": "local[2]", "conf": conf})
    with start_spark(settings) as session:
        yield session
        logging.disable(logging.INFO)  # Py4J would tell the root logger, whose file is closed, that the JVM has gone.


@pytest.fixture(scope="session")
def compiling_spark(spark):
    """A session that generates code, for simulations with so many rows that it pays."""
    session = spark.newSession()
    session.conf.set("spark.sql.codegen.wholeStage", True)
    session.conf.set("spark.sql.codegen.factoryMode", "FALLBACK")
    return session


@pytest.fixture(scope="session")
def new_warehouse(spark):
    """Each warehouse gets a session of its own, since a session keeps the first catalog that it opens."""
    from relcascade.warehouse.store import Warehouse

    def build(settings):
        warehouse = Warehouse(spark.newSession(), settings)
        for key, value in TINY_DATA.items():  # A warehouse sets some of them for itself.
            warehouse.spark.conf.set(key, value)
        return warehouse

    return build


@pytest.fixture
def warehouse(new_warehouse, tmp_path):
    return new_warehouse(make_settings(tmp_path))
