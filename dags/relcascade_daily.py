"""Labels one day of search results, and publishes its tables."""

from datetime import UTC, datetime, timedelta

from airflow.sdk import DAG, Asset, Param, chain

from relcascade.tables.history import QUALITY_CHECKS
from relcascade.tables.published import PUBLISHED
from relcascade_alerts import alert_tasks, deadline_options
from relcascade_daily_tasks import DayJob, SourceSensor
from relcascade_retry import RETRIES
from relcascade_settings import project_settings

try:
    from airflow.sdk import CronDataIntervalTimetable
except ImportError:  # Airflow 3.0 and 3.1 have it elsewhere.
    from airflow.timetables.interval import CronDataIntervalTimetable  # type: ignore[assignment]

settings = project_settings()
assets = [Asset(f"{settings.storage.namespace}.{table.name}", group="table") for table in (*PUBLISHED, QUALITY_CHECKS)]

with DAG(
    "relcascade_daily",
    doc_md=__doc__,
    # With this timetable the logical date is the day that has just ended.
    schedule=CronDataIntervalTimetable("0 0 * * *", timezone="UTC"),
    start_date=datetime(2000, 1, 1, tzinfo=UTC),
    catchup=False,
    params={
        "day": Param(None, type=["null", "string"], format="date", description="Overrides the logical date."),
        "release": Param(None, type=["null", "string"], description="Pins this one in place of the live one."),
    },
    # The weight rule is given by name. An instance would be stored with its address, making a new DAG version each
    # parse.
    default_args=RETRIES | {"weight_rule": "relcascade_backfill.RecentDaysFirst"},
    tags=["relcascade"],
    **deadline_options(settings),
) as dag:
    chain(
        SourceSensor(
            task_id="wait_for_source",
            mode="reschedule",
            poke_interval=timedelta(minutes=10),
            timeout=timedelta(hours=settings.airflow.wait_hours),
        ),
        DayJob(task_id="extract", job="extract"),
        *(
            DayJob(
                task_id=f"score_{stage.name}",
                job="score",
                scores=[stage.name],
                application_args=["--stage", stage.name],
                # A stage serves one run at a time, so that a later day finds the earlier day's scores in the cache.
                max_active_tis_per_dag=1,
                pool=settings.airflow.pool,
            )
            for stage in settings.stages
        ),
        DayJob(task_id="publish", job="publish", outlets=assets),
        DayJob(task_id="report", job="report"),
        alert_tasks(settings),
    )
