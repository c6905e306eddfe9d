"""Runs a private Airflow for one project, on a SQLite file and without a server."""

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
    home = project / "airflow"
    return inherited | {
        ENVIRONMENT_VARIABLE: str(project / FILE_NAME),
        "AIRFLOW_HOME": str(home),
        # Airflow writes these paths into airflow.cfg, where a copy of the project would find the original's.
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{home / 'airflow.db'}",
        "AIRFLOW__LOGGING__BASE_LOG_FOLDER": str(home / "logs"),
        "AIRFLOW__LOGGING__DAG_PROCESSOR_CHILD_PROCESS_LOG_DIRECTORY": str(home / "logs" / "dag_processor"),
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
