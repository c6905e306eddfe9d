"""The grade scale, and how a person's rating maps onto it."""

import re
from bisect import bisect_right
from itertools import pairwise
from typing import Self

from pydantic import Field, model_validator

from relcascade.names import fold
from relcascade.section import Section

_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")


class Scale(Section):
    """Grade 0 is the first name, and the worst."""

    names: tuple[str, ...] = Field(("Embarrassing", "Bad", "Okay", "Good", "Excellent"), min_length=2, max_length=20)
    cut_points: tuple[float, ...] = ()
    rating_range: tuple[float, float] | None = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if len({fold(name) for name in self.names}) < self.size:
            raise ValueError("two grades have the same name")
        if bool(self.cut_points) != bool(self.rating_range):
            raise ValueError("cut_points and rating_range = [lowest, highest] go together: set both")
        if self.rating_range:
            if len(self.cut_points) != self.size - 1:
                raise ValueError(f"{self.size} grades need {self.size - 1} cut_points")
            low, high = self.rating_range
            if any(a >= b for a, b in pairwise((low, *self.cut_points))) or self.cut_points[-1] > high:
                raise ValueError("cut_points must rise, inside rating_range")
        return self

    @property
    def size(self) -> int:
        return len(self.names)

    @property
    def middle(self) -> float:
        """Grades below it are poor."""
        return (self.size - 1) / 2

    def grade(self, rating: str) -> int | None:
        """The grade of a name or a number, or None if it is off the scale.

        A rating that equals a cut point takes the higher grade.
        """
        if not _NUMBER.fullmatch(rating.strip()):
            names = [fold(name) for name in self.names]
            return names.index(fold(rating)) if fold(rating) in names else None
        value = float(rating.replace(",", "."))
        if self.rating_range:
            low, high = self.rating_range
            return bisect_right(self.cut_points, value) if low <= value <= high else None
        return self._numbers.index(value) if value in self._numbers else None

    @property
    def _numbers(self) -> list[float]:
        """What a rater types for each grade: the names, if they are numbers such as "1" to "5"."""
        if all(_NUMBER.fullmatch(name) for name in self.names):
            return [float(name.replace(",", ".")) for name in self.names]
        return list(range(self.size))

    def describe(self) -> str:
        low, high = self.rating_range or (self._numbers[0], self._numbers[-1])
        kind = "a number" if self.rating_range else "a whole number"
        return f"one of {', '.join(self.names)}, or {kind} from {low:g} to {high:g}"
