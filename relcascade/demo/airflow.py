"""A private Airflow for one project: a SQLite file and a command line, with no server."""

import os
import subprocess
import sys
from datetime import date
from pathlib import Path

from relcascade.config.settings import ENVIRONMENT_VARIABLE, FILE_NAME
from relcascade.errors import UserError
from relcascade.warehouse.launch import AIRFLOW_FILES


def airflow_environment(project: Path) -> dict[str, str]:
    """Leaves out the user's own Airflow settings, which may name a production database."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")}
    return inherited | {
        ENVIRONMENT_VARIABLE: str(project / FILE_NAME),
        "AIRFLOW_HOME": str(project / "airflow"),
        "AIRFLOW__CORE__DAGS_FOLDER": str(AIRFLOW_FILES / "dags"),
        "AIRFLOW__CORE__PLUGINS_FOLDER": str(AIRFLOW_FILES / "plugins"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
    }


def airflow(project: Path, *arguments: str) -> None:
    log = project / "logs" / "airflow.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as file:
        command = [sys.executable, "-m", "airflow", *arguments]
        done = subprocess.run(
            command, env=airflow_environment(project), cwd=project, stdout=file, stderr=file, check=False
        )
    if done.returncode:
        raise UserError(f"`airflow {' '.join(arguments)}` failed. {log} says why.")


def run_daily_dag(project: Path, day: date) -> None:
    airflow(project, "dags", "test", "relcascade_daily", day.isoformat())
