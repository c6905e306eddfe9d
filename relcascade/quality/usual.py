"""What earlier days were like."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median

Profile = Mapping[str, float]


@dataclass(frozen=True)
class Usual:
    rows: Sequence[int]
    profiles: Sequence[Profile]  # of the same release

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
