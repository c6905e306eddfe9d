"""Checks that the source, the run and the release's calibration are not late."""

from datetime import datetime

from relcascade.config.running import Checks
from relcascade.quality.check import Check, at_most
from relcascade.release import Release


def _hours(since: datetime, now: datetime) -> float:
    return max(now.timestamp() - since.timestamp(), 0) / 3600


def delay_checks(due_at: datetime | None, bounds: Checks, now: datetime) -> list[Check]:
    advice = "The source was late. See the job that loads it."
    return [at_most("source_delay_hours", _hours(due_at, now), bounds, advice)] if due_at else []


def timing_checks(release: Release, due_at: datetime | None, bounds: Checks, now: datetime) -> list[Check]:
    advice = "Import recent labels, and run `relcascade calibrate --live-models`."
    age = at_most("calibration_age_days", _hours(release.built_at, now) / 24, bounds, advice)
    advice = "The day missed its deadline. See in Airflow which task waited or ran long."
    return [age, at_most("hours_to_publish", _hours(due_at, now), bounds, advice)] if due_at else [age]
