"""Real commands are stopped with Ctrl-C, and run in a project that was copied or moved."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from relcascade.config.settings import load_settings
from relcascade.demo.generate import DAYS, write_shop
from relcascade.errors import EXIT_USER_ERROR
from relcascade.models.tuning.finetune import finetune
from tests.cli.test_interrupt import as_in_a_terminal
from tests.kit import add_release, colour_examples, tiny_model
from tests.operations.test_relocate import table_files

pytestmark = pytest.mark.long

COMMAND = Path(sys.executable).with_name("relcascade")
SETTINGS = """
sources.results = { path = "search_log.parquet", columns = { ranker = "ranker" } }
sources.products = { path = "products.parquet" }
spark.conf = { "spark.driver.extraJavaOptions" = "-XX:TieredStopAtLevel=1" }
stages = [{ name = "encoder", model = "./bert" }]
"""
COUNT = ("sql", "SELECT count(*) AS n FROM human_labels", "--format", "csv")


@pytest.fixture
def project(tmp_path):
    write_shop(tmp_path / "shop", rated_queries=30, logged_queries=20)
    (tmp_path / "shop" / "relcascade.toml").write_text(SETTINGS)
    return tmp_path / "shop"


def relcascade(project, *arguments, code=0):
    done = subprocess.run([COMMAND, *arguments], cwd=project, capture_output=True, text=True)
    assert done.returncode == code, done.stderr
    assert "Traceback" not in done.stderr
    return done.stderr if code else done.stdout


def started_by(leader):
    """The command lines of the processes in its session, which Spark's workers stay in."""
    lines = []
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getsid(pid) == leader.pid and (line := psutil.Process(pid).cmdline()):
                lines.append(" ".join(line))
    return lines


def interrupt(project, arguments, moment, delay=0):
    """Sends Ctrl-C `delay` seconds after the command has printed `moment`, or has started a process of that name."""
    log = project / "stderr.txt"
    with log.open("w") as stderr:
        process = subprocess.Popen(
            [COMMAND, *arguments], cwd=project, stderr=stderr, start_new_session=True, preexec_fn=as_in_a_terminal
        )
    while moment not in log.read_text() + " ".join(started_by(process)):
        assert process.poll() is None, log.read_text()
        time.sleep(0.05)
    time.sleep(delay)
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(30) == 130
    assert started_by(process) == []
    assert log.read_text().endswith("run the same command again to resume.\n")
    assert not [word for word in ("Traceback", "Error", "Exception") if word in log.read_text()]


def test_ctrl_c_ends_a_day_at_any_moment_and_the_day_resumes(project):
    tiny_model(project / "bert", "bert")
    settings = load_settings(project / "relcascade.toml")
    finetune(settings, settings.stages[0], colour_examples(), project / "models" / "encoder")
    add_release(settings, {"encoder": project / "models" / "encoder"})
    run = ("run", "--day", str(DAYS[0]))
    for moment, delay in [("spark-class", 0), ("SparkSubmit", 3), ("pyspark.worker", 0), ("chunk 1 of 1", 4)]:
        interrupt(project, run, moment, delay)
    relcascade(project, *run)
    assert relcascade(project, "sql", "SELECT day FROM published_days", "--format", "csv").split()[1:] == [str(DAYS[0])]


def test_ctrl_c_ends_training_and_the_loading_of_torch(project):
    tiny_model(project / "bert", "bert")
    (project / "relcascade.toml").write_text(SETTINGS.replace('"./bert"', '"./bert", training = { epochs = 5000 }'))
    relcascade(project, "import", "labels.csv")
    interrupt(project, ["train"], "train", 3)
    interrupt(project, ["train"], "step/s", 1)


@pytest.fixture
def postgresql(monkeypatch):
    """Gives a function that creates a database and returns its URI."""
    places = os.pathsep.join([*map(str, Path("/usr/lib/postgresql").glob("*/bin")), *os.get_exec_path()])
    if not (initdb := shutil.which("initdb", path=places)):
        pytest.skip("needs PostgreSQL")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    user = "postgres" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.

    def run(program, *arguments):
        subprocess.run([Path(initdb).with_name(program), *arguments], user=user, cwd=data, check=True)

    def create(name, *options):
        run("createdb", "-h", "127.0.0.1", "-p", str(port), "-U", "shop", *options, name)
        return f"jdbc:postgresql://127.0.0.1:{port}/{name}"

    monkeypatch.setenv("RELCASCADE_CATALOG_USER", "shop")
    with tempfile.TemporaryDirectory() as data:
        if user:
            shutil.chown(data, user)
        run("initdb", "-D", "db", "-U", "shop", "-A", "trust", "-E", "UTF8")
        run("pg_ctl", "start", "-D", "db", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {data}")
        yield create
        run("pg_ctl", "stop", "-D", "db", "-m", "immediate")


def test_a_copy_on_postgresql_carries_on_with_a_database_of_its_own(project, postgresql):
    (project / "relcascade.toml").write_text(f'{SETTINGS}storage.catalog_uri = "{postgresql("original")}"')
    relcascade(project, "import", "labels.csv")
    before, copy = table_files(project), shutil.copytree(project, project.with_name("copy"))
    for command in ("maintain", "relocate"):
        assert "createdb --template" in relcascade(copy, command, code=EXIT_USER_ERROR)
    uri = postgresql("copy", "--template", "original")
    (copy / "relcascade.toml").write_text(f'{SETTINGS}storage.catalog_uri = "{uri}"')
    assert str(copy / "warehouse") in relcascade(copy, "relocate", "--own-catalog")
    assert relcascade(copy, *COUNT).split() == ["n", "300"]
    assert table_files(project) == before
    assert relcascade(project, *COUNT).split() == ["n", "300"]
