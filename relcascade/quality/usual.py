"""What earlier days were like."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median

from relcascade.quality.check import Check

Profile = Mapping[str, float]


@dataclass(frozen=True)
class Usual:
    sizes: Sequence[float]  # numbers of rows, any of which would be in order
    profiles: Sequence[Profile]
    accepted: Mapping[str, "Usual"] = field(default_factory=dict)  # by check, the day before, after an acceptance

    def checks(self, against: Callable[["Usual"], list[Check]]) -> list[Check]:
        """An accepted change may last or pass, so for a while a day may be like the usual or like the day before."""
        checks = {check.name: check for check in against(self)}
        for name, lately in self.accepted.items():
            if name in checks and not checks[name].passed:
                checks |= {check.name: check for check in against(lately) if check.name == name and check.passed}
        return list(checks.values())

    def of(self, name: str) -> float | None:
        values = [profile[name] for profile in self.profiles if name in profile]
        return median(values) if values else None

    def shares(self, prefix: str) -> dict[str, float]:
        names = {name for profile in self.profiles for name in profile if name.startswith(prefix)}
        return {name: median(profile.get(name, 0) for profile in self.profiles) for name in names}

    def noise(self, deviation: float, queries: float, name: str = "queries") -> float:
        """Three standard errors of today's mean less the usual one, where queries differ by that deviation.

        Without it a small log, whose days differ by chance, would never be published.
        """
        earlier = sum(profile.get(name, 0) for profile in self.profiles)
        return 3 * deviation * math.sqrt(1 / max(queries, 1) + 1 / max(earlier, 1))
