"""Each quarter, recalibrates the live release's models on the latest labels, and promotes the result if it passes.

To retrain first, trigger it with `retrain` set to `plain` or `distill`. A candidate that does not pass fails the
task `calibrate`, and stays in `relcascade release list`.
"""

from datetime import UTC, datetime

from airflow.providers.standard.operators.python import ShortCircuitOperator
from airflow.sdk import DAG, Asset, Param, chain

from relcascade.tables.history import RELEASES
from relcascade_alerts import alert_tasks
from relcascade_retry import RETRIES
from relcascade_settings import project_settings
from relcascade_spark import SparkJob

settings = project_settings()
stages = [stage.name for stage in settings.stages]
retrain = ["--retrain", "{{ params.retrain }}"]

with DAG(
    "relcascade_release",
    doc_md=__doc__,
    schedule="0 12 1 1,4,7,10 *",
    start_date=datetime(2000, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
    params={"retrain": Param("no", enum=["no", "plain", "distill"])},
    default_args=RETRIES,
    tags=["relcascade"],
) as dag:
    chain(
        ShortCircuitOperator(
            task_id="retrain_asked",
            python_callable=lambda params: params["retrain"] != "no",
            ignore_downstream_trigger_rules=False,
        ),
        SparkJob(task_id="train", job="train", application_args=retrain),
        SparkJob(
            task_id="calibrate",
            job="calibrate",
            scores=stages,
            application_args=retrain,
            trigger_rule="none_failed",
            outlets=[Asset(f"{settings.storage.namespace}.{RELEASES.name}", group="table")],
        ),
        alert_tasks(settings),
    )
