"""Submitting one of relcascade's Spark jobs from Airflow."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.providers.common.compat.sdk import AirflowNotFoundException
from airflow.sdk import Connection, Context

from relcascade.config.settings import settings_path
from relcascade.warehouse.java import require_java
from relcascade.warehouse.launch import JOBS, gpu_lock, launch_conf, launch_environment, spark_submit
from relcascade_alerts import findings_file
from relcascade_settings import logins, project_settings

CONNECTION = "relcascade_spark"


def _master() -> str:
    try:
        return Connection.get(CONNECTION).host or ""
    except AirflowNotFoundException:
        # Given no connection, the hook would silently submit to YARN.
        master = project_settings().spark.master
        os.environ[f"AIRFLOW_CONN_{CONNECTION.upper()}"] = json.dumps({"conn_type": "spark", "host": master})
        return master


def submission(findings: Path, arguments: Sequence[str], stages: Sequence[str] = ()) -> dict[str, Any]:
    """The `conf`, `env_vars` and `application_args` of a job that scores `stages`."""
    require_java()
    settings, master = project_settings(), _master()
    return {
        "conf": launch_conf(settings, master, [settings.stage(name) for name in stages]),
        "env_vars": launch_environment(master),
        "application_args": ["--settings", str(settings_path()), "--findings", str(findings), *arguments],
    }


class SparkJob(SparkSubmitOperator):
    """Submits one file of `jobs/`, with the resources of the stages that it `scores`."""

    def __init__(self, *, job: str, scores: Sequence[str] = (), **kwargs: Any) -> None:
        own: dict[str, Any] = {
            "application": str(JOBS / f"{job}.py"),
            "conn_id": CONNECTION,
            "name": f"relcascade {kwargs['task_id']}",
            "spark_binary": spark_submit(),
        }
        super().__init__(**own | kwargs)
        self.scores = scores

    def execute(self, context: Context) -> None:
        with findings_file(context) as findings, logins():
            self.run_job(context, findings)

    def run_job(self, context: Context, findings: Path) -> None:
        for name, value in submission(findings, self.application_args or (), self.scores).items():
            setattr(self, name, value)
        with gpu_lock(_master(), [project_settings().stage(name) for name in self.scores]):
            super().execute(context)
