"""The tasks of a day."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from airflow.providers.apache.spark.hooks.spark_submit import SparkSubmitHook
from airflow.providers.common.compat.sdk import AirflowException
from airflow.sdk import BaseSensorOperator, Context

from relcascade.errors import EXIT_NOT_READY, UserError
from relcascade.release import Releases
from relcascade.warehouse.launch import JOBS, spark_submit
from relcascade.warehouse.run import new_run_id
from relcascade_alerts import findings_file
from relcascade_day import complete_at, run_day
from relcascade_retry import exit_code
from relcascade_settings import logins, project_settings
from relcascade_spark import CONNECTION, SparkJob, submission


class SourceSensor(BaseSensorOperator):
    """Waits until the day is over and the source holds rows for it. It asks Spark, which can read every source."""

    def execute(self, context: Context) -> None:
        with findings_file(context) as self._findings, logins():
            super().execute(context)

    def poke(self, context: Context) -> bool:
        day = run_day(context)
        if datetime.now(UTC) < (complete := complete_at(day, project_settings())):
            self.log.info("The day is not complete until %s", complete)
            return False
        options = submission(self._findings, ["--day", str(day)])
        hook = SparkSubmitHook(conn_id=CONNECTION, name="relcascade wait", spark_binary=spark_submit(), **options)
        try:
            hook.submit(str(JOBS / "wait.py"))
        except AirflowException as error:
            if exit_code(error) != EXIT_NOT_READY:
                raise
            if context["dag_run"].run_type == "backfill":  # Waiting for a past day would hold up all the others.
                raise UserError(f"[sources.results] has no rows for {day}.") from error
            return False
        return True


class DayJob(SparkJob):
    """The task `extract` starts a run and pins its release. The later tasks take both from it."""

    def run_job(self, context: Context, findings: Path) -> None:
        settings, day, dag_run = project_settings(), run_day(context), context["dag_run"]
        if self.task_id == "extract":
            release = Releases(settings.storage.releases).load(context["params"].get("release"))
            run: dict[str, Any] = {"run_id": new_run_id(), "release": release.name, "stages": release.stage_names}
            self.application_args = ["--release", release.name]
            if dag_run.run_type != "backfill" and dag_run.start_date:
                self.application_args += ["--due", max(complete_at(day, settings), dag_run.start_date).isoformat()]
        elif (run := context["ti"].xcom_pull(task_ids="extract")) is None:
            raise UserError("Extract has not finished in this DAG run. Clear `extract` and the tasks after it.")
        if set(self.scores) <= set(run["stages"]):
            self.application_args = [*(self.application_args or ()), "--day", str(day), "--run-id", run["run_id"]]
            super().run_job(context, findings)
        else:
            self.log.info("Release %s does not use this stage, so no job starts", run["release"])
        context["ti"].xcom_push("return_value", run)
