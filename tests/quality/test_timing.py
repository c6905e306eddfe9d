"""Checks against the clock."""

from datetime import timedelta

import pytest

from relcascade.config.data import Template
from relcascade.config.running import Checks
from relcascade.quality.timing import delay_checks, timing_checks
from relcascade.release import Release
from relcascade.scale import Scale

FIGURES = {"accuracy": 0.8, "accuracy_interval": [0.79, 0.81], "certificate": None}
RELEASE = Release(
    name="20260101-000000-0", template=Template(), scale=Scale(), trained_stages=(), policy={}, evaluation=FIGURES
)


@pytest.mark.parametrize(
    ("hours", "failing"), [(2, []), (4, ["source_delay_hours"]), (13, ["source_delay_hours", "hours_to_publish"])]
)
def test_a_late_day_fails_the_clock_and_a_backfill_has_no_deadline(hours, failing):
    due, now = RELEASE.built_at, RELEASE.built_at + timedelta(hours=hours)
    for due_at, expected in ((due, failing), (None, [])):
        checks = [*delay_checks(due_at, Checks(), now), *timing_checks(RELEASE, due_at, Checks(), now)]
        assert [check.name for check in checks if not check.passed] == expected
