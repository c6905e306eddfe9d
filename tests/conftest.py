import logging
import os

import pytest
from hypothesis import settings as hypothesis_settings

from tests.kit import make_settings

pytest_plugins = ["tests.shops", "tests.inbox"]

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")
logging.getLogger("py4j").setLevel(logging.WARNING)  # Importing Airflow would let it log after pytest has ended.


def pytest_collection_modifyitems(items):
    for item in items:
        if "spark" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def spy_log(tmp_path_factory):
    path = tmp_path_factory.mktemp("spy") / "log.jsonl"
    os.environ["RELCASCADE_SPY_LOG"] = str(path)
    return path


@pytest.fixture(scope="session")
def spark(tmp_path_factory, spy_log):
    from relcascade.warehouse.session import start_spark

    conf = {
        "spark.python.daemon.module": "tests.spy_daemon",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m",
        "spark.sql.shuffle.partitions": 2,
    }
    settings = make_settings(tmp_path_factory.mktemp("spark"), spark={"master": "local[2]", "conf": conf})
    with start_spark(settings) as session:
        yield session


@pytest.fixture(scope="session")
def new_warehouse(spark):
    """Each warehouse gets a session of its own, since a session keeps the first catalog that it opens."""
    from relcascade.warehouse.store import Warehouse

    def build(settings):
        warehouse = Warehouse(spark.newSession(), settings)
        warehouse.spark.conf.set("spark.sql.shuffle.partitions", "2")
        return warehouse

    return build


@pytest.fixture
def warehouse(new_warehouse, tmp_path):
    return new_warehouse(make_settings(tmp_path))
