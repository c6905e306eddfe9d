"""relcascade as users install it: outside the checkout, and with no constraints. `pytest -s` shows each time."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

from tests.manual import ROOT, commands

pytestmark = pytest.mark.long

UV = Path(sys.executable).with_name("uv")


def install(folder, requirement):
    subprocess.run([UV, "venv", "--quiet", "--python", sys.executable, folder / "venv"], check=True)
    subprocess.run(
        [UV, "pip", "install", "--quiet", "--compile-bytecode", "--python", "venv", requirement], cwd=folder, check=True
    )
    own = {"PATH": f"{folder / 'venv/bin'}{os.pathsep}{os.defpath}", "AIRFLOW_HOME": str(folder / "airflow")}
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | own

    def run(*command, cwd=folder):
        start = time.perf_counter()
        done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
        print(f"{time.perf_counter() - start:6.1f} s  {' '.join(command)[:100]}\n{done.stdout}", flush=True)
        assert done.returncode == 0, done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout

    return run


def test_from_git_init_gives_an_existing_airflow_its_dags(tmp_path):
    run = install(tmp_path, f"relcascade[airflow] @ git+{ROOT.as_uri()}")
    run("airflow", "db", "migrate")
    run("relcascade", "init", "shop", "--airflow")
    run("airflow", "dags", "reserialize")
    dags = json.loads(run("airflow", "dags", "list", "--output", "json").splitlines()[-1])
    assert {f"relcascade_{name}" for name in ("daily", "release", "maintenance")} <= {dag["dag_id"] for dag in dags}
    run("airflow", "dags", "test", "relcascade_maintenance")
    assert (tmp_path / "shop/warehouse/catalog.db").is_file()


def test_from_a_wheel_the_demo_and_the_manual_run(tmp_path):
    subprocess.run([UV, "build", "--quiet", "--wheel", "--out-dir", tmp_path, ROOT], check=True)
    run, demo = install(tmp_path, f"{next(tmp_path.glob('*.whl'))}[airflow]"), tmp_path / "demo"
    assert "2026-01-06.html" in run("relcascade", "demo")
    ratings = pd.read_csv(demo / "data/labels.csv", dtype=str)
    ratings[["query", "title"]].to_csv(demo / "pairs.csv", index=False)
    pages = [f"docs/{name}.md" for name in ("answers", "people", "tables", "your-data", "operations")]
    for arguments in commands(*pages):
        assert run("relcascade", *arguments, cwd=demo) or arguments[0] in ("label", "backfill", "maintain")
        if arguments[:2] in (["export", "audit"], ["export", "review"]):
            sheet = pd.read_csv(demo / arguments[-1], dtype=str)
            sheet.assign(grade=sheet.index % 5).to_csv(demo / arguments[-1], index=False)
