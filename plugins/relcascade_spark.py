"""The Airflow tasks that submit relcascade's Spark jobs."""

import json
import os
import shutil
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from airflow.providers.apache.spark.hooks.spark_submit import SparkSubmitHook
from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.sdk import BaseSensorOperator, Connection, Context
from airflow.sdk.exceptions import AirflowException, AirflowNotFoundException

from relcascade.config import load_settings, settings_path
from relcascade.errors import EXIT_NOT_READY, UserError
from relcascade.warehouse.launch import JOBS, launch_conf, require_java
from relcascade.warehouse.run import new_run_id
from relcascade_day import complete_at, run_day
from relcascade_retry import exit_code

_CONNECTION = "relcascade_spark"


def _spark_submit() -> str | None:
    """The one installed with this Python comes first, so that its environment need not be active."""
    return shutil.which("spark-submit", path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]))


def _prepare(context: Context, stage: str | None = None) -> dict[str, Any]:
    """Checks what a job needs, and returns the `conf`, `env_vars` and `application_args` to submit it with."""
    require_java()
    settings = load_settings()
    try:
        master = Connection.get(_CONNECTION).host or ""
    except AirflowNotFoundException:
        # Given no connection, the hook would silently submit to YARN.
        master = settings.spark.master
        os.environ[f"AIRFLOW_CONN_{_CONNECTION.upper()}"] = json.dumps({"conn_type": "spark", "host": master})
    return {
        "conf": launch_conf(settings, master, [settings.stage(stage)] if stage else []),
        "env_vars": {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
        if master.startswith("local")
        else None,
        "application_args": ["--settings", str(settings_path()), "--day", run_day(context).isoformat()],
    }


class SourceSensor(BaseSensorOperator):
    """Waits until the day is over and the source holds rows for it. Only Spark can read every source."""

    def poke(self, context: Context) -> bool:
        complete = complete_at(run_day(context), load_settings())
        if datetime.now(UTC) < complete:
            self.log.info("The day is not complete until %s", complete)
            return False
        hook = SparkSubmitHook(
            conn_id=_CONNECTION, name="relcascade wait", spark_binary=_spark_submit(), **_prepare(context)
        )
        try:
            hook.submit(str(JOBS / "wait.py"))
        except AirflowException as error:
            if exit_code(error) == EXIT_NOT_READY:
                return False
            raise
        return True


class SparkStep(SparkSubmitOperator):
    """Submits one file of `jobs/`. Extract starts a run; the later steps take its id from extract's result."""

    def __init__(self, *, job: str, stage: str | None = None, **kwargs: Any) -> None:
        own = {
            "application": str(JOBS / f"{job}.py"),
            "conn_id": _CONNECTION,
            "name": f"relcascade {kwargs['task_id']}",
            "spark_binary": _spark_submit(),
        }
        super().__init__(**own | kwargs)
        self.job = job
        self.stage = stage

    def execute(self, context: Context) -> str:  # type: ignore[override]
        run_id = new_run_id() if self.job == "extract" else context["ti"].xcom_pull(task_ids="extract")
        if run_id is None:
            raise UserError("Extract has not finished in this DAG run. Clear `extract` and the tasks after it.")
        submission = _prepare(context, self.stage)
        self.conf, self.env_vars = submission["conf"], submission["env_vars"]
        self.application_args = [*submission["application_args"], "--run-id", run_id]
        if self.stage:
            self.application_args += ["--stage", self.stage]
        super().execute(context)
        return run_id
