"""The commands and both DAGs as a user runs them, each in a process of its own. The tests run in order."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from relcascade.demo.airflow import airflow, run_daily_dag
from relcascade.demo.generate import DAYS, write_shop
from relcascade.errors import EXIT_USER_ERROR
from tests.kit import JAVA_OPTIONS, TINY_DATA, tiny_model
from tests.manual import ROOT

pytestmark = pytest.mark.slow

# With one core, only one worker of each job imports torch.
SPARK = {
    "spark.driver.extraJavaOptions": JAVA_OPTIONS,
    "spark.python.daemon.module": "tests.quick_daemon",
    "spark.executorEnv.PYTHONPATH": str(ROOT),
}
SETTINGS = """
spark.master = "local[1]"
sources.results = { path = "search_log.parquet", columns = { ranker = "ranker" } }
sources.products = { path = "products.parquet" }
routing.margin = 0.5
checks.max_calibration_age_days = 1e-6
alerts = { email = ["team@example.com"], apprise_connection = "hook" }

[[stages]]
name = "encoder"
model = "./bert"
threshold = 0.5
match_marks = true
training = { epochs = 2, learning_rate = 1e-2 }

[[stages]]
name = "decoder"
model = "./llama"
threshold = 0.3
"""


def write_settings(folder, conf):
    lines = "".join(f"spark.conf.{json.dumps(key)} = {json.dumps(value)}\n" for key, value in conf.items())
    (folder / "relcascade.toml").write_text(lines + SETTINGS)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("journey") / "my shop's caf\u00e9"
    write_shop(folder, rated_queries=300, logged_queries=20)
    write_settings(folder, SPARK)
    for architecture in ("bert", "llama"):
        tiny_model(folder / architecture, architecture)
    return folder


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


def test_labels_lead_to_a_live_release(project):
    assert "Imported 3,000 ratings of 300 queries" in relcascade(project, "import", "labels.csv")
    assert relcascade(project, "train", "--no-distill") == ""
    assert "Thresholds: 0.500, 0.300" in relcascade(project, "calibrate")
    assert "encoder, decoder" in relcascade(project, "release", "list")


def test_the_dag_and_the_command_publish_the_same_labels(project, inbox):
    airflow(project, "db", "migrate")
    connections = {name: json.loads(connection) for name, connection in inbox.connections.items()}
    (project / "connections.json").write_text(json.dumps(connections))
    airflow(project, "connections", "import", "connections.json")
    run_daily_dag(project, DAYS[0])
    assert (project / "reports" / f"{DAYS[0]}.html").is_file()
    for (message,) in (inbox.mail, inbox.hooks):
        assert message["title"] == f"relcascade_daily for {DAYS[0]} finished with warnings"
        assert "calibration_age_days is" in message["message"]
    write_settings(project, SPARK | TINY_DATA)  # By now, every step has run once with Spark SQL's usual settings.
    relcascade(project, "run", "--day", str(DAYS[1]))
    sql = """SELECT count(*) AS shared, count_if(a.probabilities = b.probabilities AND a.grade = b.grade) AS same,
        collect_set(a.decided_by) AS exits
        FROM labels a JOIN labels b USING (query, product_id) WHERE a.day < b.day"""
    (row,) = json.loads(relcascade(project, "sql", sql, "--format", "json"))
    assert row["same"] == row["shared"] > 100
    assert {"encoder", "vote"} <= set(row["exits"])


def test_the_release_dag_distils_and_promotes(project):
    airflow(project, "dags", "test", "relcascade_release", "--conf", '{"retrain": "distill"}')
    first, second = (project / "releases" / "LIVE").read_text().split()
    release = json.loads((project / "releases" / second / "release.json").read_text())
    assert release["evaluation"]["against_live"]["release"] == first
    assert json.loads((project / "models" / "encoder" / "relcascade.json").read_text())["distilled_from"]


def test_a_project_is_evaluated_against_its_untuned_model(project):
    study = json.loads(relcascade(project, "evaluate", "--json"))
    assert list(study["ablation"]) == ["untuned", "fine_tuning", "cascade", "calibration", "certified_gain_rule"]
    assert list(study["models"]) == ["encoder", "decoder"]
