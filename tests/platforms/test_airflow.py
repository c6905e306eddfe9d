"""The DAGs on the oldest supported Airflow, and with Kubernetes as Spark's master. The tests run in order."""

import json
import os
import re
import secrets
import ssl
import subprocess
import sys
import tomllib
from contextlib import suppress
from urllib.request import Request, urlopen

import pytest

from relcascade.config.settings import FILE_NAME
from relcascade.demo.airflow import airflow_environment
from relcascade.release import Releases
from tests.cluster.conftest import ROOT, listens, program, until
from tests.inbox import free_port
from tests.manual import blocks
from tests.platforms.conftest import DAY, new_project, running, sample_tables

pytestmark = pytest.mark.long

SETTINGS = """
sources = { results = { path = "log.parquet" }, products = { path = "products.parquet" } }
alerts.email = ["team@example.com"]
"""
# This is what the scheduler does when it starts a queued run.
START_BACKFILL = """
import json
from airflow.models import DagRun
from airflow.utils.session import create_session
with create_session() as session:
    run = session.query(DagRun).filter_by(run_type="backfill").one()
    run.set_state("running")
    run.notify_dagrun_state_changed()
    print(json.dumps([run.conf, sorted({task.priority_weight for task in run.task_instances})]))
"""


class Airflow:
    def __init__(self, programs, project):
        self.programs, self.project = programs, project
        path = f"{programs}{os.pathsep}{os.environ['PATH']}"
        self.environment = airflow_environment(project) | {"PATH": path, "PYTHONPATH": ""}

    def run(self, name, *arguments):
        command = [self.programs / name, *map(str, arguments)]
        return subprocess.run(command, env=self.environment, cwd=self.project, capture_output=True, text=True)

    def __call__(self, line):
        done = self.run("airflow", *line.split())
        assert done.returncode == 0, (done.stdout + done.stderr)[-6000:]
        return done.stdout


@pytest.fixture(scope="module")
def airflow(oldest_airflow, tmp_path_factory, models):
    airflow = Airflow(oldest_airflow, project := tmp_path_factory.mktemp("project"))
    airflow.settings = new_project(project, SETTINGS, models)
    for name, rows in zip(("log", "products"), sample_tables(), strict=True):
        rows.to_parquet(project / f"{name}.parquet")
    airflow("db migrate")
    airflow("dags reserialize")
    return airflow


def test_the_oldest_airflow_is_the_projects_floor_and_loads_every_dag(airflow):
    extra = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]["airflow"]
    assert f"apache-airflow>={airflow('version').split()[-1]}," in extra[0]
    dags = json.loads(airflow("dags list --output json").splitlines()[-1])
    assert {dag["dag_id"] for dag in dags} == {f"relcascade_{name}" for name in ("daily", "maintenance", "release")}


def test_it_publishes_a_day(airflow, inbox):
    airflow.environment["AIRFLOW_CONN_SMTP_DEFAULT"] = inbox.connections["smtp_default"]  # The run warns: it is late.
    airflow(f"dags test relcascade_daily {DAY}")
    done = airflow.run("relcascade", "sql", "SELECT count(*) AS n FROM labels", "--format", "json")
    assert json.loads(done.stdout) == [{"n": 72}], done.stderr
    assert list((airflow.project / "reports").glob("*.html"))


def test_bad_data_fails_at_the_first_try_and_sends_one_alert(airflow, inbox):
    airflow.environment["AIRFLOW_CONN_SMTP_DEFAULT"] = inbox.connections["smtp_default"]
    inbox.mail.clear()
    (airflow.project / "log.parquet").unlink()
    done = airflow.run("airflow", "dags", "test", "relcascade_daily", "2026-01-06")
    assert done.returncode
    assert "up_for_retry" not in (done.stdout + done.stderr).lower()
    (mail,) = inbox.mail
    assert mail["title"] == "relcascade_daily for 2026-01-06 failed in wait_for_source"
    assert "Path does not exist" in mail["message"]


def test_a_backfill_pins_its_release_and_yields_to_the_daily_run(airflow):
    airflow("backfill create --dag-id relcascade_daily --from-date 2026-01-01 --to-date 2026-01-01")
    done = airflow.run("python", "-c", START_BACKFILL)
    live = Releases(airflow.settings.storage.releases).live_name()
    assert done.stdout.splitlines()[-1:] == [json.dumps([{"release": live}, [1]])], done.stdout + done.stderr


@pytest.fixture
def kubernetes(tmp_path):
    """A real API server without nodes. Yields Spark's settings for it, and a function that lists its pods."""
    (store, peer, port), token = (free_port() for _ in range(3)), secrets.token_hex(16)
    (tmp_path / "token").write_text(token)
    (tmp_path / "users").write_text(f"{token},driver,driver\n")
    subprocess.run([program("openssl"), "genrsa", "-out", key := tmp_path / "key"], check=True)
    clients, peers, address = f"http://127.0.0.1:{store}", f"http://127.0.0.1:{peer}", f"https://127.0.0.1:{port}"
    etcd = f"""{program("etcd")} --data-dir={tmp_path}/etcd --listen-client-urls={clients} --listen-peer-urls={peers}
        --advertise-client-urls={clients} --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}"""
    server = f"""{program("kube-apiserver")} --etcd-servers={clients} --bind-address=127.0.0.1 --secure-port={port}
        --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --cert-dir={tmp_path}
        --token-auth-file={tmp_path}/users --disable-admission-plugins=ServiceAccount
        --service-account-issuer={address} --service-account-key-file={key} --service-account-signing-key-file={key}"""

    def get(path):
        context = ssl.create_default_context(cafile=tmp_path / "apiserver.crt")
        request = Request(f"{address}/api/v1/{path}", headers={"Authorization": f"Bearer {token}"})
        with suppress(OSError), urlopen(request, context=context, timeout=60) as response:
            return json.load(response)

    with running(etcd.split(), tmp_path / "etcd.log"), running(server.split(), tmp_path / "server.log"):
        until(lambda: listens(port) and get("namespaces/default"), 300, "the API server")
        login = {"oauthTokenFile": tmp_path / "token", "caCertFile": tmp_path / "apiserver.crt"}
        conf = "".join(f'"spark.kubernetes.authenticate.{name}" = "{file}"\n' for name, file in login.items())
        yield address, conf, lambda: (get("namespaces/default/pods") or {}).get("items")


def executor_command(pod, programs):
    """What the entry point of Spark's image would run in the pod."""
    given = {each["name"]: each.get("value") for each in pod["spec"]["containers"][0]["env"]}
    return f"""{programs}/spark-class org.apache.spark.scheduler.cluster.k8s.KubernetesExecutorBackend
        --driver-url {given["SPARK_DRIVER_URL"]} --executor-id {given["SPARK_EXECUTOR_ID"]} --cores 1
        --app-id {given["SPARK_APPLICATION_ID"]} --hostname 127.0.0.1 --podName {pod["metadata"]["name"]}
        --resourceProfileId {given["SPARK_RESOURCE_PROFILE_ID"]}""".split()


def test_the_manuals_kubernetes_recipe_asks_for_pods_and_finishes_a_job_on_one(airflow, kubernetes, tmp_path):
    """Nothing here can run a container, so the test starts the first pod's executor as a process."""
    address, login, pods = kubernetes
    (recipe,) = [block for block in blocks(ROOT / "docs/cluster.md", "toml") if "k8s://" in block]
    recipe = re.sub('"k8s://.*"', f'"k8s://{address}"', recipe) + login
    new_project(airflow.project, SETTINGS.replace("alerts", "# alerts") + recipe)
    assert address in (airflow.project / FILE_NAME).read_text()
    local = {"SPARK_LOCAL_HOSTNAME": "127.0.0.1", "SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    options = {"env": airflow.environment | local, "cwd": tmp_path}
    command = [airflow.programs / "airflow", "dags", "test", "relcascade_maintenance"]
    with running(command, log := tmp_path / "airflow.log", **options) as task:
        until(lambda: pods() or task.poll() is not None, 600, "the executors' pods")
        assert task.poll() is None, log.read_text()[-6000:]
        (container,) = (pod := pods()[0])["spec"]["containers"]
        assert container["image"] == "YOUR_IMAGE"
        secret = next(each for each in container["env"] if each["name"] == "AWS_SECRET_ACCESS_KEY")
        assert secret["valueFrom"]["secretKeyRef"] == {"name": "store", "key": "secret"}
        with running(executor_command(pod, airflow.programs), tmp_path / "executor.log", **options):
            assert task.wait(1200) == 0, log.read_text()[-6000:]
    assert "Finished task" in (tmp_path / "executor.log").read_text()
