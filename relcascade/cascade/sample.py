"""A sample holds human grades together with every stage's probabilities for the same pairs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Sample:
    probabilities: np.ndarray  # (pairs, stages, grades), all finite; the last stage is the largest
    grades: np.ndarray  # the human grade of each pair
    queries: np.ndarray  # an integer id of each pair's query; all splits and intervals go by query
    costs: np.ndarray  # each stage's cost for one pair, relative to the largest stage's

    def __len__(self) -> int:
        return len(self.grades)

    def take(self, rows: np.ndarray) -> "Sample":
        return Sample(self.probabilities[rows], self.grades[rows], self.queries[rows], self.costs)

    @cached_property
    def query_count(self) -> int:
        return len(np.unique(self.queries))

    @property
    def largest_grades(self) -> np.ndarray:
        return self.probabilities[:, -1].argmax(axis=1)

    @property
    def largest_right(self) -> np.ndarray:
        return self.largest_grades == self.grades
