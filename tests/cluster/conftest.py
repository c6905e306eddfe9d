"""The services of docker-compose.yml, as processes on loopback with the commands and environment that it gives."""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.inbox import free_port

ROOT = Path(__file__).parents[2]


def program(name):
    places = [Path(sys.executable).parent, *os.get_exec_path(), *Path("/usr/lib/postgresql").glob("*/bin")]
    if not (path := shutil.which(name, path=os.pathsep.join(map(str, places)))):
        pytest.skip(f"needs {name}: see docs/contributing.md")
    return path


def until(condition, seconds, what):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"Waited {seconds} s for {what}"
        time.sleep(1)
    return found


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def store_options(port, folder):
    """The options that keep each part of SeaweedFS on a free port of loopback."""
    ports = [f"-{part}.port{kind}={free_port()}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
    return ["-ip=127.0.0.1", *ports, f"-s3.port={port}", f"-s3.port.grpc={free_port()}", f"-dir={folder}"]


@pytest.fixture(scope="session")
def compose(tmp_path_factory):
    """What `docker compose config` makes of the file, and the generated secrets."""
    secrets = tmp_path_factory.mktemp("compose") / ".env"
    subprocess.run([sys.executable, ROOT / "deploy/secrets_file.py", secrets], check=True)
    command = [program("docker-compose"), "--env-file", secrets, "--profile", "gpu", "config", "--format", "json"]
    services = json.loads(subprocess.check_output(command, cwd=ROOT))["services"]
    return services, dict(line.split("=", 1) for line in secrets.read_text().splitlines())


class Cluster:
    def __init__(self, services, folder):
        self.services, self.folder, self.processes = services, folder, []
        self.ports = {port: free_port() for port in (5432, 8333, 8080, 7077, 8082)}
        self.project = folder / "project"
        self.project.mkdir()

    def here(self, text):
        """With loopback addresses and this machine's folders in the place of the containers'."""
        text = re.sub(r"\bstore(?=:\d)", "localhost", text)  # Clients address a store differently if it has a name.
        text = re.sub(r"\b(postgres|api-server|spark-master)(?=:\d)|^spark-master$", "127.0.0.1", text)
        text = re.sub(
            r"(^|(?<=\d:)|(?<=localhost:))\d{4}\b", lambda port: str(self.ports.get(int(port[0])) or free_port()), text
        )
        places = {"/opt/relcascade": ROOT, "/project": self.project, "/state": self.folder / "state"}
        return re.sub("|".join(places), lambda path: str(places[path[0]]), text)

    def environment(self, service):
        own = self.services[service]["environment"]
        own = {
            name: value if re.search("KEY|SECRET|PASSWORD|TOKEN", name) else self.here(value)
            for name, value in own.items()
        }
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("AIRFLOW", "AWS"))}
        local = {"SPARK_LOCAL_IP": "127.0.0.1", "AIRFLOW__API__HOST": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
        local |= {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        return inherited | own | local | {"JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1"}

    def start(self, service, command=None, name=None, user=None, **environment):
        command = command or [self.here(word) for word in self.services[service]["command"]]
        with (self.folder / f"{name or service}.log").open("ab") as log:
            options = {"stdout": log, "stderr": log, "cwd": "/" if user else self.project, "user": user}
            environment = self.environment(service) | environment
            self.processes.append(psutil.Popen([program(command[0]), *command[1:]], env=environment, **options))
        return self.processes[-1]

    def run(self, line):
        """A command, as `docker compose run scheduler` would run it."""
        name, *arguments = shlex.split(line)
        environment = self.environment("scheduler")
        return subprocess.run(
            [program(name), *arguments], env=environment, cwd=self.project, capture_output=True, text=True
        )

    def everything(self):
        return [each for root in self.processes if root.poll() is None for each in (*root.children(True), root)]

    def start_storage(self, data):
        user = "postgres" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
        login = self.services["postgres"]["environment"]
        (data / "password").write_text(login["POSTGRES_PASSWORD"])
        if user:
            shutil.chown(data, user)
        initdb = ["initdb", "-D", data / "db", "-U", login["POSTGRES_USER"], "-A", "scram-sha-256", "-E", "UTF8"]
        assert self.start("postgres", [*initdb, "--pwfile", data / "password"], user=user).wait() == 0
        self.start(
            "postgres",
            ["postgres", "-D", data / "db", "-h", "127.0.0.1", "-p", str(self.ports[5432]), "-k", data],
            user=user,
        )
        self.start("store", ["weed", *self.services["store"]["command"], *store_options(self.ports[8333], self.folder)])
        until(lambda: listens(self.ports[5432]) and listens(self.ports[8333]), 90, "PostgreSQL and the store")
        createdb = ["createdb", "-h", "127.0.0.1", "-p", str(self.ports[5432]), "-U", "airflow", "airflow"]
        assert self.start("postgres", createdb, PGPASSWORD=login["POSTGRES_PASSWORD"]).wait() == 0
        assert self.start("prepare").wait() == 0

    def start_spark(self):
        """Two workers on one host. Each declares a GPU, through the real discovery script and a stand-in nvidia-smi."""
        self.start("spark-master")
        for number in range(2):
            (tools := self.folder / f"worker-{number}").mkdir()
            (tools / "nvidia-smi").write_text(f"#!/bin/sh\necho {number}\n")
            (tools / "nvidia-smi").chmod(0o755)
            command = [self.here(word) for word in self.services["spark-worker-gpu"]["command"]]
            command[-1:-1] = ["--host", "127.0.0.1", "--cores", "1", "--memory", "1g"]
            environment = {
                "PATH": f"{tools}{os.pathsep}{self.environment('scheduler')['PATH']}",
                "PYTHONPATH": str(ROOT),
            }
            environment |= {"SPARK_WORKER_DIR": str(tools), "RELCASCADE_SPY_LOG": str(self.folder / "spy.jsonl")}
            self.start("spark-worker-gpu", command, f"worker-{number}", **environment)

    def start_airflow(self):
        """Its tasks get their logins from connections, while commands get theirs from the environment."""
        logins = {
            "relcascade_catalog": ("RELCASCADE_CATALOG_USER", "RELCASCADE_CATALOG_PASSWORD"),
            "relcascade_store": ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
        }
        for connection, names in logins.items():
            login, password = (self.environment("scheduler")[name] for name in names)
            options = f"--conn-type generic --conn-login {login} --conn-password {password}"
            assert self.run(f"airflow connections add {connection} {options}").returncode == 0
        for service in ("api-server", "dag-processor", "scheduler"):
            self.start(service, **{name: "" for names in logins.values() for name in names})
        until(lambda: listens(self.ports[8080]), 180, "the API server")


@pytest.fixture(scope="module")
def cluster(compose, tmp_path_factory):
    cluster = Cluster(compose[0], tmp_path_factory.mktemp("cluster"))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as data:
        try:
            cluster.start_storage(Path(data))
            cluster.start_spark()
            yield cluster
        finally:
            for process in cluster.everything():
                with suppress(psutil.Error):
                    process.kill()
