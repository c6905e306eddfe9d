"""A sample holds every stage's probabilities for some pairs, and the grades of those that are labelled."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

UNLABELLED = -1
_BY_PAIR = ("probabilities", "grades", "queries")


@dataclass(frozen=True)
class Sample:
    probabilities: np.ndarray  # (pairs, stages, grades), all finite; the last stage is the largest
    grades: np.ndarray  # the label of each pair, or UNLABELLED
    queries: np.ndarray  # an integer id of each pair's query; all splits and intervals go by query
    costs: np.ndarray  # each stage's cost for one pair, relative to the largest stage's

    def __len__(self) -> int:
        return len(self.grades)

    def take(self, rows: np.ndarray) -> "Sample":
        return Sample(self.probabilities[rows], self.grades[rows], self.queries[rows], self.costs)

    def joined(self, other: "Sample") -> "Sample":
        parts = (np.concatenate([getattr(self, name), getattr(other, name)]) for name in _BY_PAIR)
        return replace(self, **dict(zip(_BY_PAIR, parts, strict=True)))

    @property
    def labelled(self) -> "Sample":
        return self.take(self.grades != UNLABELLED)

    @cached_property
    def query_count(self) -> int:
        return len(np.unique(self.queries))

    @property
    def largest_grades(self) -> np.ndarray:
        return self.probabilities[:, -1].argmax(axis=1)

    @property
    def largest_right(self) -> np.ndarray:
        return self.largest_grades == self.grades
