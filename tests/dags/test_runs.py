"""The DAGs as a user runs them, with each task in a process of its own. The tests run in order."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from pyiceberg.catalog.sql import SqlCatalog

from relcascade import Cascade
from relcascade.config.settings import load_settings
from relcascade.demo.airflow import airflow, run_daily_dag
from relcascade.demo.generate import DAYS
from relcascade.errors import EXIT_USER_ERROR
from tests.journey import write_project
from tests.kit import add_release

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return write_project(tmp_path_factory.mktemp("dags"))


def relcascade(project, *arguments, code=0, **environment):
    command = [Path(sys.executable).with_name("relcascade"), *arguments]
    done = subprocess.run(command, cwd=project, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == code, done.stderr
    assert "Traceback" not in done.stderr
    return done.stderr if code else done.stdout


def test_what_is_missing_is_named_with_its_fix(project):
    def refused(*arguments, **environment):
        return relcascade(project, *arguments, code=EXIT_USER_ERROR, **environment)

    assert "relcascade init" in refused("train", RELCASCADE_CONFIG="nowhere.toml")
    assert "relcascade calibrate" in refused("run", "--day", "2026-01-05")
    assert "Install Java 17" in refused("sql", "SELECT 1", JAVA_HOME=str(project))
    assert "no file" in refused("import", "nothing.csv")


def test_the_release_dag_distils_and_promotes(project, models):
    add_release(load_settings(project / "relcascade.toml"), {name: models[name] for name in ("encoder", "large")})
    assert "Imported 3,000 ratings of 300 queries" in relcascade(project, "import", "labels.csv")
    airflow(project, "db", "migrate")
    airflow(project, "dags", "test", "relcascade_release", "--conf", '{"retrain": "distill"}')
    first, second = (project / "releases" / "LIVE").read_text().split()
    release = json.loads((project / "releases" / second / "release.json").read_text())
    assert release["evaluation"]["against_live"]["release"] == first
    assert json.loads((project / "models" / "encoder" / "relcascade.json").read_text())["distilled_from"]


def test_the_daily_dag_alerts_and_publishes_the_labels_that_python_gives(project, inbox):
    connections = {name: json.loads(connection) for name, connection in inbox.connections.items()}
    (project / "connections.json").write_text(json.dumps(connections))
    airflow(project, "connections", "import", "connections.json")
    run_daily_dag(project, DAYS[0])
    assert (project / "reports" / f"{DAYS[0]}.html").is_file()
    for (message,) in (inbox.mail, inbox.hooks):
        assert message["title"] == f"relcascade_daily for {DAYS[0]} finished with warnings"
        assert "calibration_age_days is" in message["message"]
    catalog = SqlCatalog("relcascade", uri=f"sqlite:///{project / 'warehouse' / 'catalog.db'}")
    labels = catalog.load_table("relcascade.labels").scan().to_pandas()
    pairs = labels.merge(pd.read_parquet(project / "products.parquet"))
    expected = Cascade.load(project / "releases").label(pairs[["query", "title"]])
    assert len(pairs) > 100
    assert (pairs[["grade", "decided_by"]] == expected[["grade", "decided_by"]]).all(axis=None)
    assert pairs["confidence"].tolist() == pytest.approx(expected["confidence"].tolist(), abs=1e-4)
    assert {"encoder", "vote"} <= set(pairs["decided_by"])
