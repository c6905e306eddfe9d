import json
import subprocess
import sys
from datetime import UTC, date, datetime
from types import SimpleNamespace

import pytest

from relcascade.cli.project import Preset, init
from relcascade.demo.airflow import airflow_environment
from relcascade.errors import UserError
from tests.kit import make_settings

PARSE = """
import json, sys
sys.path[:0] = ["dags", "plugins"]
import relcascade_daily, relcascade_maintenance, relcascade_release
def describe(task):
    return {
        "after": sorted(task.upstream_task_ids), "outlets": [asset.name for asset in task.outlets],
        "retries": task.retries, "scores": list(getattr(task, "scores", ())),
    }
modules = relcascade_daily, relcascade_release, relcascade_maintenance
dags = {module.dag.dag_id: {task.task_id: describe(task) for task in module.dag.tasks} for module in modules}
print(json.dumps({"heavy": sorted({"torch", "pyspark", "sklearn"} & set(sys.modules)), **dags}))
"""


@pytest.fixture(scope="module")
def parsed(tmp_path_factory, pytestconfig):
    project = tmp_path_factory.mktemp("project")
    init(project, Preset.paper)
    command, environment = [sys.executable, "-c", PARSE], airflow_environment(project)
    done = subprocess.run(command, env=environment, cwd=pytestconfig.rootpath, capture_output=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


@pytest.fixture(autouse=True)
def private_airflow(tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path))


def test_the_day_is_a_chain_with_one_task_a_stage_and_only_those_take_gpus(parsed):
    tasks = parsed["relcascade_daily"]
    order = ["wait_for_source", "extract", "score_deberta", "score_gemma", "score_llama", "publish", "report"]
    assert [tasks[name]["after"] for name in order] == [[], *([name] for name in order[:-1])]
    assert [tasks[name]["scores"] for name in order] == [[], [], ["deberta"], ["gemma"], ["llama"], [], []]


def test_published_tables_are_assets(parsed):
    tables = """labels routing_attribution query_ndcg daily_ndcg training_data root_causes root_cause_totals defects
        published_days quality_checks"""
    assert parsed["relcascade_daily"]["publish"]["outlets"] == [f"relcascade.{name}" for name in tables.split()]


def test_every_task_is_retried_and_parsing_loads_nothing_heavy(parsed):
    tasks = [task for name in ("daily", "release", "maintenance") for task in parsed[f"relcascade_{name}"].values()]
    assert {task["retries"] for task in tasks} == {2}
    assert parsed["heavy"] == []


@pytest.mark.parametrize(
    ("chosen", "logical_date", "day"),
    [(None, datetime(2026, 3, 4, tzinfo=UTC), 4), ("2026-03-02", datetime(2026, 3, 4, tzinfo=UTC), 2), (None, None, 8)],
)
def test_a_run_labels_the_day_that_the_user_means(chosen, logical_date, day):
    from relcascade_day import run_day

    run = SimpleNamespace(logical_date=logical_date, run_after=datetime(2026, 3, 9, 15, tzinfo=UTC))
    assert run_day({"params": {"day": chosen}, "dag_run": run}) == date(2026, 3, day)


def test_a_day_is_complete_after_midnight_in_the_sources_zone(tmp_path):
    from relcascade_day import complete_at

    sources = {"results": {"table": "a"}, "products": {"table": "b"}, "time_zone": "America/Chicago"}
    assert complete_at(date(2026, 1, 1), make_settings(tmp_path, sources=sources)) == datetime(
        2026, 1, 2, 8, tzinfo=UTC
    )


@pytest.mark.parametrize(
    ("error", "retried"),
    [(UserError("no"), False), (RuntimeError("Error code is: 78."), False), (RuntimeError("Error code is: 1."), True)],
)
def test_bad_data_is_not_retried_and_other_failures_are(error, retried):
    from airflow.sdk.exceptions import AirflowFailException

    from relcascade_alerts import findings_file

    context = {"ti": SimpleNamespace(xcom_push=lambda key, text: None)}
    with pytest.raises(RuntimeError if retried else AirflowFailException), findings_file(context):
        raise error


def test_the_daily_run_goes_before_a_backfill():
    from relcascade_backfill import RecentDaysFirst

    now = datetime.now(UTC).isoformat()
    ids = [f"scheduled__{now}", "my_run", f"backfill__{now}", "scheduled__2026-01-01T00:00:00+00:00"]
    assert [RecentDaysFirst().get_weight(SimpleNamespace(run_id=each)) for each in ids] == [100, 100, 1, 1]


def test_an_alert_shows_users_text_as_text_and_a_refused_one_raises(tmp_path, monkeypatch, inbox):
    from relcascade_alerts import send

    init(tmp_path)
    with (tmp_path / "relcascade.toml").open("a") as settings:
        settings.write('[alerts]\nemail = ["team@example.com"]\napprise_connection = "hook"\n')
    monkeypatch.setenv("RELCASCADE_CONFIG", str(tmp_path / "relcascade.toml"))
    for name, connection in inbox.connections.items():
        monkeypatch.setenv(f"AIRFLOW_CONN_{name.upper()}", connection)
    for channel in ("email", "apprise"):
        send(channel, "A day failed", "<b>{{ 1 + 1 }} caf\u00e9", {})
    assert "&lt;b&gt;{{ 1 + 1 }} caf\u00e9" in inbox.mail[0]["message"]
    assert (inbox.hooks[0]["title"], inbox.hooks[0]["message"]) == ("A day failed", "<b>{{ 1 + 1 }} caf\u00e9")
    inbox.status = 500
    with pytest.raises(RuntimeError, match="did not take"):
        send("apprise", "A day failed", "Why", {})
