"""Installs the DAGs and plugins into an existing Airflow, and tells it where the settings are."""

import shutil
import subprocess
import sys
from pathlib import Path

from relcascade.errors import UserError
from relcascade.warehouse.launch import AIRFLOW_FILES, SETTINGS_POINTER


def install_in_airflow(settings: Path) -> list[Path]:
    """Copies the files into the folders that Airflow's configuration names, and returns those folders."""
    folders = []
    for kind in ("dags", "plugins"):
        command = [sys.executable, "-m", "airflow", "config", "get-value", "core", f"{kind}_folder"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            cause = done.stderr.strip().splitlines()[-1:]
            raise UserError(f"Airflow did not answer: {''.join(cause)}. Install relcascade[airflow] beside it.")
        folders.append(folder := Path(done.stdout.splitlines()[-1]))
        folder.mkdir(parents=True, exist_ok=True)
        for file in (AIRFLOW_FILES / kind).glob("relcascade_*.py"):
            if not folder.samefile(file.parent):
                shutil.copyfile(file, folder / file.name)
    (folders[-1] / SETTINGS_POINTER).write_text(str(settings), encoding="utf-8")
    return folders
