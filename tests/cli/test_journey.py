"""The commands from labels to a published day. They share the suite's Spark, and the tests run in order."""

import json
from contextlib import nullcontext

import pytest

from relcascade.cli.main import app
from relcascade.demo.generate import DAYS
from tests.journey import write_project
from tests.kit import TINY_DATA


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return write_project(tmp_path_factory.mktemp("journey"))


@pytest.fixture
def relcascade(project, spark, monkeypatch, capsys):
    """Runs a command, and returns what it printed. `usual` gives it Spark SQL's usual settings."""
    monkeypatch.chdir(project)

    def run(*arguments, usual=False):
        session = spark.newSession()
        if usual:
            for key, value in zip(TINY_DATA, (4, True, True, "FALLBACK"), strict=True):
                session.conf.set(key, value)
        monkeypatch.setattr("relcascade.warehouse.store.start_spark", lambda *_: nullcontext(session))
        assert not app(arguments, standalone_mode=False)
        return capsys.readouterr().out

    return run


def test_labels_lead_to_a_live_release(relcascade):
    assert "Imported 3,000 ratings of 300 queries" in relcascade("import", "labels.csv", usual=True)
    assert relcascade("train", "--no-distill", usual=True) == ""
    assert "Thresholds: 0.500, 0.300" in relcascade("calibrate", usual=True)
    assert "encoder, large" in relcascade("release", "list")


def test_a_day_is_published_under_sparks_usual_settings(relcascade):
    relcascade("run", "--day", str(DAYS[0]), usual=True)
    sql = "SELECT count(*) AS labels, collect_set(decided_by) AS exits FROM labels"
    (row,) = json.loads(relcascade("sql", sql, "--format", "json"))
    assert row["labels"] > 100
    assert {"encoder", "vote"} <= set(row["exits"])


def test_a_project_is_evaluated_against_its_untuned_model(relcascade):
    study = json.loads(relcascade("evaluate", "--json"))
    assert list(study["ablation"]) == ["untuned", "fine_tuning", "cascade", "calibration", "certified_gain_rule"]
    assert list(study["models"]) == ["encoder", "large"]
