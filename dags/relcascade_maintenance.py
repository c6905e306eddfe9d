"""Each week, compacts the tables, expires old snapshots, and drops data that is no longer needed."""

from datetime import UTC, datetime

from airflow.sdk import DAG, chain

from relcascade_alerts import alert_tasks
from relcascade_retry import RETRIES
from relcascade_settings import project_settings
from relcascade_spark import SparkJob

with DAG(
    "relcascade_maintenance",
    doc_md=__doc__,
    schedule="0 18 * * 0",
    start_date=datetime(2000, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
    default_args=RETRIES,
    tags=["relcascade"],
) as dag:
    chain(SparkJob(task_id="maintain", job="maintain"), alert_tasks(project_settings()))
