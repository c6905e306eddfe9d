"""Sends one alert through Airflow's notifiers for each run that fails or warns."""

import html
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime, time, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from airflow import sdk
from airflow.providers.common.compat.sdk import AirflowSensorTimeout
from airflow.sdk import BaseOperator, Context

from relcascade.config.settings import Settings
from relcascade.errors import UserError
from relcascade_day import complete_at, day_of, run_day
from relcascade_retry import no_retry_after_user_error
from relcascade_settings import project_settings

_KEY = "findings"
_LONGEST = 8000
_NO_SOURCE = "The source has no rows for the day, and the wait is over. Load them, then clear `wait_for_source`."


@contextmanager
def findings_file(context: Context) -> Iterator[Path]:
    """What a job writes to this file reaches the run's alert, whether or not the task succeeds."""
    with no_retry_after_user_error(), TemporaryDirectory() as folder:
        path = Path(folder, _KEY)
        try:
            yield path
        except (UserError, AirflowSensorTimeout) as error:
            path.write_text(f"Error: {error if isinstance(error, UserError) else _NO_SOURCE}", encoding="utf-8")
            raise
        finally:
            if path.exists() and (text := path.read_text(encoding="utf-8").strip()):
                # The end of the text is kept, since any error is there.
                context["ti"].xcom_push(_KEY, text[-_LONGEST:])


def send(channel: str, subject: str, body: str, context: Any) -> None:
    """Calls `notify` directly, because calling a notifier would run users' text as a Jinja template."""
    alerts = project_settings().alerts
    if channel == "email":
        from airflow.providers.smtp.notifications.smtp import SmtpNotifier

        page = f'<pre style="white-space: pre-wrap">{html.escape(body)}</pre>'
        SmtpNotifier(alerts.email, None, subject, page, smtp_conn_id=alerts.smtp_connection).notify(context)
    else:
        from airflow.providers.apprise.notifications.apprise import AppriseNotifier
        from apprise import LogCapture, NotifyType

        connection = alerts.connections[channel]
        with LogCapture(level=logging.WARNING) as complaints:  # The notifier raises nothing when delivery fails.
            AppriseNotifier(
                title=subject, body=body, notify_type=NotifyType.WARNING, apprise_conn_id=connection
            ).notify(context)
            if complaints.getvalue():
                raise RuntimeError(f"The service behind the connection '{connection}' did not take the alert.")


class Alert(BaseOperator):
    """Each channel has its own task, so that retrying one sends no second copy through another."""

    def __init__(self, *, channel: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.channel = channel

    def execute(self, context: Context) -> None:
        run, task = context["dag_run"], context["ti"]
        states = task.get_task_states(dag_id=run.dag_id, run_ids=[run.run_id])[run.run_id]
        names = [each.task_id for each in self.dag.tasks if not isinstance(each, Alert)]
        failed, parts = [name for name in names if states.get(name) == "failed"], []
        for name in names:
            text = task.xcom_pull(task_ids=name, key=_KEY) or ""
            if name in failed and "Error: " not in text:
                text += f"\nThe task {name} failed, and its log says why. Clear it to go on from where it stopped."
            parts += [text.strip()] * bool(text)
        if parts:
            what = f"{run.dag_id} for {run_day(context)}" if "day" in context["params"] else run.dag_id
            subject = f"{what} failed in {failed[0]}" if failed else f"{what} finished with warnings"
            send(self.channel, subject, "\n\n".join([*parts, f"Airflow run: {run.run_id}"]), context)


def alert_tasks(settings: Settings) -> list[Any]:
    """Alerts are teardown tasks, so they always run, and neither hide nor cause a failure of the run."""
    return [Alert(task_id=f"alert_{name}", channel=name).as_teardown() for name in settings.alerts.connections]


def missed_deadline(channel: str, context: Mapping[str, Any]) -> None:
    """Alerts only for a run that is still going. Airflow also calls this for failed runs, which have sent their
    alert."""
    run = context["dag_run"]
    if run["run_type"] != "backfill" and run["state"] in ("queued", "running"):
        times = (run[name] and datetime.fromisoformat(run[name]) for name in ("logical_date", "run_after"))
        body = (
            f"The run {run['dag_run_id']} has not finished, and its deadline has passed. See in Airflow which task "
            "it is in: a wait for the source, a wait for GPUs, or a stage that runs long."
        )
        send(channel, f"{run['dag_id']} for {day_of((run['conf'] or {}).get('day'), *times)} is late", body, {})


def deadline_options(settings: Settings) -> dict[str, Any]:
    """A run that hangs never reaches its alert tasks, so the scheduler watches the clock. It can from Airflow 3.2."""
    if not (settings.alerts.connections and hasattr(sdk, "SyncCallback")):
        return {}
    today = datetime.now(UTC).date()
    until_due = complete_at(today - timedelta(days=1), settings) - datetime.combine(today, time(), UTC)
    interval = max(until_due, timedelta()) + timedelta(hours=settings.checks.max_hours_to_publish)
    calls = [sdk.SyncCallback(missed_deadline, {"channel": channel}) for channel in settings.alerts.connections]
    return {"deadline": [sdk.DeadlineAlert(sdk.DeadlineReference.DAGRUN_QUEUED_AT, interval, call) for call in calls]}
