"""The grade scale, and how a person's rating maps onto it."""

import re
import unicodedata
from bisect import bisect_right
from itertools import pairwise
from typing import Self

from pydantic import Field, model_validator

from relcascade.names import fold
from relcascade.section import Section

_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")


def comparable(rating: str) -> float | str:
    """Normalizes a rating for comparison: `3`, `3.0` and `3,0` give the same number, and a name is folded."""
    if _NUMBER.fullmatch(rating.strip()):
        return float(rating.replace(",", "."))
    return fold(unicodedata.normalize("NFC", rating))


class Scale(Section):
    """The grades' names, from the worst (grade 0) to the best. A rating is what a rater typed to choose a grade."""

    names: tuple[str, ...] = Field(("Embarrassing", "Bad", "Okay", "Good", "Excellent"), min_length=2, max_length=20)
    cut_points: tuple[float, ...] = ()
    rating_range: tuple[float, float] | None = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if len({fold(name) for name in self.names}) < self.size:
            raise ValueError("two grades have the same name: rename one")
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
        """The midpoint of the scale. A result whose grade is below it counts as poor."""
        return (self.size - 1) / 2

    @property
    def ends(self) -> tuple[float, float]:
        """The lowest and the highest number that a rating may be."""
        return self.rating_range or (min(self._numbers), max(self._numbers))

    def named(self, name: str) -> int | None:
        names = list(map(comparable, self.names))
        return names.index(comparable(name)) if comparable(name) in names else None

    def grade(self, rating: str) -> int | None:
        """The grade of a name or a number, or None if it is off the scale.

        Cut points apply to every number, even one that is a grade's name. A number on a cut point rounds up.
        """
        value = comparable(rating)
        if self.rating_range and isinstance(value, float):
            low, high = self.rating_range
            return bisect_right(self.cut_points, value) if low <= value <= high else None
        if (grade := self.named(rating)) is not None:
            return grade
        return self._numbers.index(value) if isinstance(value, float) and value in self._numbers else None

    def rating(self, grade: int) -> str:
        """The inverse of `grade`: the grade's name, unless that is a number which the cut points give to another."""
        if self.grade(self.names[grade]) == grade:
            return self.names[grade]
        return str((self.ends[0], *self.cut_points)[grade])

    @property
    def _numbers(self) -> list[float]:
        """The number that a rater types for each grade: its name if all names are numbers, or else its index."""
        numbers = [value for value in map(comparable, self.names) if isinstance(value, float)]
        return numbers if len(numbers) == self.size else list(range(self.size))

    def describe(self) -> str:
        names = f"one of {', '.join(self.names)}"
        if not self.rating_range and all(map(_NUMBER.fullmatch, self.names)):
            return names
        low, high = self.ends
        return f"{names}, or {'a number' if self.rating_range else 'a whole number'} from {low:g} to {high:g}"
