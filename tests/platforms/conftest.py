"""Servers on loopback, and projects that run in processes of their own, because each needs other jars."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager, suppress
from datetime import date
from pathlib import Path

import pandas as pd
import psutil
import pytest

from relcascade.config.settings import FILE_NAME, load_settings
from tests.cluster.conftest import ROOT, program
from tests.kit import JAVA_OPTIONS, WORDS, add_release

DAY = date(2026, 1, 5)
ONE_STAGE = '\n[[stages]]\nname = "encoder"\nmodel = "unused"\n'
# The libraries that are slow to fetch keep their tested versions, and Airflow chooses the others.
_PINNED = ("numpy", "pandas", "pyarrow", "scikit-learn", "scipy", "torch", "transformers")


@pytest.fixture(scope="session", autouse=True)
def no_cloud():
    """No test may find a real account, or ask a cloud's metadata service for one."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS", "KUBE"))]:
            patch.delenv(name)
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "KUBECONFIG"):
            patch.setenv(name, os.devnull)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("JAVA_TOOL_OPTIONS", JAVA_OPTIONS.replace("-Xms1g ", ""))
        yield


@contextmanager
def running(command, log, **options):
    with log.open("ab") as file:
        process = psutil.Popen(list(map(str, command)), stdout=file, stderr=file, **options)
    try:
        yield process
    finally:
        with suppress(psutil.Error):
            for each in (*process.children(recursive=True), process):
                each.kill()


def new_project(folder, settings, models=None):
    """Given `models`, the project has a live release of one stage."""
    (folder / FILE_NAME).write_text(settings + ONE_STAGE)
    loaded = load_settings(folder / FILE_NAME)
    if models:
        add_release(loaded, {"encoder": models["encoder"]})
    return loaded


def sample_tables():
    """A log of 12 queries with 6 results each, and its catalogue."""
    rows = [(str(DAY), query, str(place), place) for query in WORDS[6:18] for place in range(6)]
    products = pd.DataFrame({"product_id": list(map(str, range(6))), "title": WORDS[:6]})
    return pd.DataFrame(rows, columns=["day", "query", "product_id", "position"]), products


def in_new_process(check, folder):
    """Calls a function of a test module with the project's settings."""
    script = f"""if True:
        from {check.__module__} import {check.__name__}
        from relcascade.config.settings import load_settings
        {check.__name__}(load_settings())"""
    environment = os.environ | {"PYTHONPATH": str(ROOT), "RELCASCADE_CONFIG": str(folder / FILE_NAME)}
    done = subprocess.run([sys.executable, "-c", script], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, re.sub(r"\n\s+at .*", "", done.stderr)  # Java's stack would hide the cause.


@pytest.fixture(scope="session")
def oldest_airflow(tmp_path_factory):
    """The `bin` folder of a new environment, with the oldest supported Airflow and the extra for Kubernetes."""
    folder = tmp_path_factory.mktemp("oldest_airflow")
    pins = [line for line in (ROOT / "constraints.txt").read_text().split() if line.split("==")[0] in _PINNED]
    subprocess.run([program("uv"), "venv", "--quiet", "--python", sys.executable, folder], check=True)
    requirements = ["--requirement", Path(__file__).with_name("oldest_airflow.txt"), *pins]
    install = [program("uv"), "pip", "install", "--quiet", "--python", folder, *requirements]
    subprocess.run([*install, "--editable", f"{ROOT}[airflow,kubernetes]"], check=True)
    return folder / "bin"
