"""The baseline that checks compare a day with: what recent published days were like."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from statistics import median, median_low
from typing import Any

from relcascade.quality.check import Check

Profile = Mapping[str, float]

WEEKS_COMPARED = 4


def expected_row_counts(day: date, recent: Sequence[date], sizes: Mapping[date, int]) -> list[float]:
    """Numbers of rows that would be normal for the day, judged from the `recent` days and the `sizes` of earlier ones.

    One is the size of a recent day of the same kind: weekend or working day. The other scales each recent day by how
    the two weekdays compared in earlier weeks. The very first day of its kind may have half or double the traffic.
    """
    estimates = []
    for other in recent:
        weeks = [timedelta(weeks=number + 1) for number in range(WEEKS_COMPARED)]
        ratios = [sizes[day - back] / sizes[other - back] for back in weeks if {day - back, other - back} <= set(sizes)]
        if other.weekday() == day.weekday() or ratios:
            estimates.append(sizes[other] * (1 if other.weekday() == day.weekday() else median(ratios)))
    alike = [sizes[other] for other in recent if (other.weekday() > 4) == (day.weekday() > 4)]
    if alike or estimates:
        return [median_low(counts) for counts in (alike, estimates) if counts]
    return [median(sizes[other] for other in recent) * factor for factor in (0.5, 2)] if recent else []


@dataclass(frozen=True)
class Baseline:
    sizes: Sequence[float]  # Row counts, any of which would be normal.
    profiles: Sequence[Profile]
    # For each accepted check, a baseline of the day before alone.
    accepted: Mapping[str, "Baseline"] = field(default_factory=dict)
    days: Sequence[dict[str, Any]] = ()  # The earlier days' rows of `published_days`, latest first.

    def checks(self, against: Callable[["Baseline"], list[Check]]) -> list[Check]:
        """Runs the checks against this baseline. An accepted check also passes if today is like the day before.

        That way a lasting change has to be accepted only once, and a return to normal does not fail either.
        """
        checks = {check.name: check for check in against(self)}
        for name, day_before in self.accepted.items():
            if name in checks and not checks[name].passed:
                checks |= {check.name: check for check in against(day_before) if check.name == name and check.passed}
        return list(checks.values())

    def of(self, name: str) -> float | None:
        values = [profile[name] for profile in self.profiles if name in profile]
        return median(values) if values else None

    def shares(self, prefix: str) -> dict[str, float]:
        names = {name for profile in self.profiles for name in profile if name.startswith(prefix)}
        return {name: median(profile.get(name, 0) for profile in self.profiles) for name in names}

    def noise(self, deviation: float, queries: float) -> float:
        """Returns three standard errors of the difference between today's mean and the baseline's.

        `deviation` is the standard deviation between queries. Bounds widen to this figure, since otherwise a small log,
        whose days differ by chance, would never be published.
        """
        earlier = sum(profile.get("queries", 0) for profile in self.profiles)
        return 3 * deviation * math.sqrt(1 / max(queries, 1) + 1 / max(earlier, 1))
