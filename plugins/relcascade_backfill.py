"""Makes the scheduler keep each backfill on one release, and let the daily run go first."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from typing import Any

from airflow.listeners import hookimpl
from airflow.plugins_manager import AirflowPlugin
from airflow.task.priority_strategy import PriorityWeightStrategy

from relcascade.release import Releases
from relcascade_settings import logins, project_settings


class RecentDaysFirst(PriorityWeightStrategy):
    """By default the scheduler serves the oldest day first. The day is read from the run's id, since nothing else is
    known."""

    def get_weight(self, ti: Any) -> int:
        date = re.search(r"__(\d{4}-\d\d-\d\d)", ti.run_id or "")
        is_old = date and date[1] < f"{datetime.now(UTC) - timedelta(days=1):%Y-%m-%d}"
        return 1 if is_old or (ti.run_id or "").startswith("backfill") else 100


def _live_release() -> str | None:
    with logins():
        return Releases(project_settings().storage.releases).live_name()


@hookimpl
def on_dag_run_running(dag_run: Any, msg: str) -> None:
    """Pins a backfill's release when its first run starts. A task can't do it, since it doesn't know its backfill."""
    if dag_run.dag_id != "relcascade_daily" or (backfill := dag_run.backfill) is None:
        return
    conf = backfill.dag_run_conf or {}
    if not conf.get("release"):
        # In this thread, Airflow 3.0 would close the scheduler's database session when it looks up a connection.
        with ThreadPoolExecutor(1) as pool:
            backfill.dag_run_conf = conf = conf | {"release": pool.submit(_live_release).result()}
    dag_run.conf = (dag_run.conf or {}) | {"release": conf["release"]}


class Backfills(AirflowPlugin):
    name = "relcascade"
    listeners = [sys.modules[__name__]]
    priority_weight_strategies = [RecentDaysFirst]
