"""Held-out labels with every stage's probabilities."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Sample:
    probabilities: np.ndarray  # (pairs, stages, grades), all finite; the last stage is the largest
    grades: np.ndarray  # the human grade of each pair
    queries: np.ndarray  # a whole number for each pair's query, which is the unit of all inference
    costs: np.ndarray  # of a pair at each stage, over that at the largest

    def __len__(self) -> int:
        return len(self.grades)

    def take(self, rows: np.ndarray) -> "Sample":
        return Sample(self.probabilities[rows], self.grades[rows], self.queries[rows], self.costs)

    def only(self, stages: tuple[int, ...]) -> "Sample":
        return replace(self, probabilities=self.probabilities[:, stages], costs=self.costs[list(stages)])

    @cached_property
    def query_count(self) -> int:
        return len(np.unique(self.queries))

    @property
    def largest_grades(self) -> np.ndarray:
        return self.probabilities[:, -1].argmax(axis=1)

    @property
    def largest_right(self) -> np.ndarray:
        return self.largest_grades == self.grades
