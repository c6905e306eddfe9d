"""relcascade as users install it: outside the checkout, and with no constraints. `pytest -s` shows each time."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from relcascade.errors import EXIT_USER_ERROR
from tests.manual import ROOT, TUTORIAL, steps, walkthrough

pytestmark = pytest.mark.long

UV = Path(sys.executable).with_name("uv")


def install(folder, requirement):
    subprocess.run([UV, "venv", "--quiet", "--python", sys.executable, folder / "venv"], check=True)
    subprocess.run(
        [UV, "pip", "install", "--quiet", "--compile-bytecode", "--python", "venv", requirement], cwd=folder, check=True
    )
    own = {"PATH": f"{folder / 'venv/bin'}{os.pathsep}{os.defpath}", "AIRFLOW_HOME": str(folder / "airflow")}
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | own

    def run(*command, cwd=folder, exit_code=0):
        start = time.perf_counter()
        done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
        print(f"{time.perf_counter() - start:6.1f} s  {' '.join(command)[:100]}\n{done.stdout}", flush=True)
        assert done.returncode == exit_code, done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout

    return run


def follow(run, folder, pages):
    for step in (step for page in pages for step in steps(page)):
        if moved := re.fullmatch(r"cd (\S+)", step.command):
            folder /= moved[1]
            for script in ROOT.glob("examples/*_sample.py"):  # The pages have the reader copy these.
                shutil.copy(script, folder)
        else:
            run("bash", "-c", step.command, cwd=folder, exit_code=EXIT_USER_ERROR if step.fails else 0)
    assert (folder / "reports/2026-01-06.html").is_file()


def test_from_git_the_tutorial_runs_and_init_gives_an_existing_airflow_its_dags(tmp_path):
    run = install(tmp_path, f"relcascade[airflow] @ git+{ROOT.as_uri()}")
    follow(run, tmp_path, [TUTORIAL])
    run("airflow", "db", "migrate")
    run("relcascade", "init", "other", "--airflow")
    run("airflow", "dags", "reserialize")
    dags = json.loads(run("airflow", "dags", "list", "--output", "json").splitlines()[-1])
    assert {f"relcascade_{name}" for name in ("daily", "release", "maintenance")} <= {dag["dag_id"] for dag in dags}
    run("airflow", "dags", "test", "relcascade_maintenance")
    assert (tmp_path / "other/warehouse/catalog.db").is_file()


@pytest.fixture
def from_wheel(tmp_path):
    subprocess.run([UV, "build", "--quiet", "--wheel", "--out-dir", tmp_path, ROOT], check=True)
    return install(tmp_path, f"{next(tmp_path.glob('*.whl'))}[airflow]")


def test_from_a_wheel_the_demo_runs(from_wheel):
    assert "2026-01-06.html" in from_wheel("relcascade", "demo")


def test_from_a_wheel_the_tutorial_and_the_how_to_pages_run_as_written(from_wheel, tmp_path):
    follow(from_wheel, tmp_path, walkthrough())
