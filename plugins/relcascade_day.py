"""Which day a DAG run labels."""

from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from airflow.sdk import Context

from relcascade.config.settings import Settings


def run_day(context: Context) -> date:
    return day_of(context["params"].get("day"), context["dag_run"].logical_date, context["dag_run"].run_after)


def day_of(chosen: str | None, logical_date: datetime | None, run_after: datetime) -> date:
    """Returns the `day` parameter, or else the logical date, or else the day before a manual run started.

    The data interval is not used, because a manual run's interval ignores its logical date.
    """
    if chosen:
        return date.fromisoformat(chosen)
    return (logical_date or run_after - timedelta(days=1)).astimezone(UTC).date()


def complete_at(day: date, settings: Settings) -> datetime:
    """Returns the time from which the source is expected to hold the whole day."""
    midnight = datetime.combine(day + timedelta(days=1), time(), ZoneInfo(settings.sources.time_zone))
    return midnight + timedelta(hours=settings.airflow.grace_hours)
