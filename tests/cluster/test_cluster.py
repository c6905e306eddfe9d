"""A backfill under the real scheduler, on two Spark executors, PostgreSQL and an S3 store. The tests run in order."""

import json
import re
import sys
from contextlib import suppress
from datetime import date
from urllib.request import Request, urlopen

import pandas as pd
import psutil
import pytest
from playwright.sync_api import sync_playwright

from relcascade.config.settings import load_settings
from relcascade.release import Releases
from tests.cluster.conftest import ROOT, program, until
from tests.kit import WORDS, add_release

pytestmark = pytest.mark.long

DAYS = date(2026, 1, 1), date(2026, 1, 2)
SETTINGS = """
sources = { results = { path = "log.parquet" }, products = { path = "products.parquet" } }
alerts = { email = ["team@example.com"], apprise_connection = "hook" }
airflow.grace_hours = 0
checks.max_hours_to_publish = 0.02

[[stages]]
name = "encoder"
model = "unused"
spark = { gpus = 1, conf = { "spark.python.daemon.module" = "tests.cluster.gpu_daemon" } }

[[stages]]
name = "large"
model = "unused"
"""
ON_LOOPBACK = 'conf = { "spark.driver.host" = "127.0.0.1", "spark.scheduler.minRegisteredResourcesRatio" = 1 }\n'


@pytest.fixture(scope="module")
def releases(cluster, models):
    """Two, of which the second is live. The second day is too small to publish."""
    path = cluster.project / "relcascade.toml"
    path.write_text(SETTINGS + cluster.here((ROOT / "deploy/cluster.toml").read_text()) + ON_LOOPBACK)
    rows = [
        (day, q, str(p), p)
        for day, count in zip(DAYS, (12, 2), strict=True)
        for q in WORDS[6:][:count]
        for p in range(6)
    ]
    pd.DataFrame(rows, columns=["day", "query", "product_id", "position"]).to_parquet(cluster.project / "log.parquet")
    pd.DataFrame({"product_id": range(6), "title": WORDS[:6]}).to_parquet(cluster.project / "products.parquet")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in cluster.environment("scheduler").items():
            if name.startswith("AWS"):
                patch.setenv(name, value)
        settings, stages = load_settings(path), {name: models[name] for name in ("encoder", "large")}
        built = [add_release(settings, stages, share=share) for share in (0.4, 0.5)]
        yield Releases(settings.storage.releases), built


def test_compose_opens_ports_on_loopback_only_and_checks_every_service(compose):
    services, _ = compose
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    assert [name for name, service in services.items() if "healthcheck" not in service] == ["prepare"]


def test_compose_builds_its_image_once_and_gives_training_a_gpu_and_the_token(compose):
    services, _ = compose
    ours = {name: service for name, service in services.items() if service["image"] == "relcascade"}
    assert [name for name, service in ours.items() if "build" in service] == ["prepare"]
    assert {service["pull_policy"] for service in ours.values()} == {"never"}
    assert all("HF_TOKEN" in services[name]["environment"] for name in ("scheduler", "spark-worker-gpu"))
    assert services["spark-worker-gpu"]["deploy"]["resources"]["reservations"]["devices"][0]["count"] == 1


def test_doctor_finds_everything_but_the_gpus(cluster, releases, inbox):
    for name, connection in inbox.connections.items():
        assert cluster.run(f"airflow connections add {name} --conn-json '{connection}'").returncode == 0
    done = cluster.run("relcascade doctor")
    faults = [line for line in done.stdout.splitlines() if line.startswith("FAULT")]
    assert len(faults) == 1, done.stdout + done.stderr
    assert "torch finds no GPU for encoder" in faults[0]
    assert "Its days run from 2026-01-01 to 2026-01-02" in done.stdout


@pytest.fixture(scope="module")
def api(cluster, releases):
    cluster.start_airflow()
    address = f"http://127.0.0.1:{cluster.ports[8080]}"
    (file,) = (cluster.folder / "state/airflow").glob("simple_auth_manager_passwords*")
    login = dict(zip(("username", "password"), *json.loads(file.read_text()).items(), strict=True))

    def call(path, body=None, token=""):
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {token}"}
        with urlopen(Request(address + path, body and json.dumps(body).encode(), headers), timeout=120) as response:
            return json.load(response)

    token = call("/auth/token", login)["access_token"]

    def get(path):
        return call(f"/api/v2/{path}", token=token)

    get.address, get.login = address, login
    until(lambda: len(get("dags")["dags"]) == 3, 180, "the DAGs")
    return get


def test_a_backfill_keeps_its_release_and_tells_of_the_day_that_fails(cluster, releases, api, inbox, compose):
    store, (_, live) = releases
    assert cluster.run("airflow dags unpause relcascade_daily").returncode == 0
    days = f"--from-date {DAYS[0]} --to-date {DAYS[1]}"
    assert cluster.run(f"airflow backfill create --dag-id relcascade_daily {days} --max-active-runs 1").returncode == 0
    command_lines = set()

    def states():
        for process in cluster.everything():
            with suppress(psutil.Error):
                command_lines.add(" ".join(process.cmdline()))
        runs = api("dags/relcascade_daily/dagRuns?run_type=backfill&order_by=logical_date")["dag_runs"]
        states.runs = runs
        return [run["state"] for run in runs]

    until(lambda: states()[0] == "running", 120, "the first run")
    store.roll_back()
    until(lambda: set(states()) <= {"success", "failed"}, 1500, "the backfill")
    assert states() == ["success", "failed"]
    assert [run["conf"]["release"] for run in states.runs] == [live.name] * 2
    tasks = api(f"dags/relcascade_daily/dagRuns/{states.runs[1]['dag_run_id']}/taskInstances")["task_instances"]
    assert {task["priority_weight"] for task in tasks} == {1}
    assert {(task["task_id"], task["try_number"]) for task in tasks if task["state"] == "failed"} == {("extract", 1)}
    for messages in (inbox.mail, inbox.hooks):
        late, failed = sorted(messages, key=lambda message: "late" not in message["title"])
        assert re.fullmatch(r"relcascade_daily for \S+ is late", late["title"])  # The scheduled run, which waits.
        assert failed["title"] == f"relcascade_daily for {DAYS[1]} failed in extract"
        assert "volume_ratio is 0.1667 (bound 0.6)" in failed["message"]
    asking = {
        line.split("--name relcascade ")[1].split()[0]
        for line in command_lines
        if "task.resource.gpu" in line and "--name" in line
    }
    assert asking == {"score_encoder"}
    logs = [
        path.read_text(errors="replace")
        for pattern in ("*.log", "stderr")
        for path in cluster.folder.rglob(pattern)
        if path.is_file() and "filerldb" not in str(path)
    ]
    leaked = [
        name
        for name, secret in compose[1].items()
        if name != "STORE_KEY" and any(secret in text for text in (*logs, *command_lines))
    ]
    assert leaked == []


def test_each_task_took_its_own_gpu_and_the_host_fetched_each_model_once(cluster):
    notes = [json.loads(line) for line in (cluster.folder / "spy.jsonl").read_text().splitlines()]
    assert {(note["worker"], note["device"]) for note in notes} == {("0", "cuda:0"), ("1", "cuda:1")}
    assert sorted(path.parent.name for path in cluster.folder.rglob("model.safetensors")) == ["encoder", "large"]


def test_the_tables_are_read_from_postgresql_and_the_store_without_a_jvm(cluster, releases):
    script = """if True:
        import os
        from pyiceberg.catalog.sql import SqlCatalog
        uri = os.environ["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"].removesuffix("airflow") + "relcascade"
        store = {"s3.endpoint": os.environ["AWS_ENDPOINT_URL"], "s3.region": "us-east-1"}
        catalog = SqlCatalog("relcascade", uri=uri, **store)
        labels = catalog.load_table("relcascade.labels").scan().to_pandas()
        print(len(labels), *set(labels["day"]), *set(labels["release"]))"""
    (cluster.project / "read.py").write_text(script)
    done = cluster.run(f"{sys.executable} read.py")
    assert done.stdout.split() == ["72", str(DAYS[0]), releases[1][1].name], done.stderr


def test_airflow_shows_the_runs_in_a_browser(cluster, api):
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=program("chromium")).new_page(
            viewport={"width": 1400, "height": 800}
        )
        page.goto(f"{api.address}/dags/relcascade_daily")
        for name, value in api.login.items():
            page.fill(f"input[name={name}]", value)
        page.keyboard.press("Enter")
        page.get_by_text("score_encoder").first.wait_for(timeout=60_000)
        page.wait_for_timeout(3000)
        page.screenshot(path=cluster.folder / "airflow.png")
        assert "alert_email" in page.inner_text("body")
    assert api("dags/relcascade_daily/dagVersions")["total_entries"] == 1
    assert api("importErrors")["total_entries"] == 0
