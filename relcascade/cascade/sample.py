"""Held-out labels with every stage's probabilities."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Sample:
    probabilities: np.ndarray  # (pairs, stages, grades), all finite
    grades: np.ndarray  # the human grade of each pair
    queries: np.ndarray  # a whole number for each pair's query, which is the unit of all inference

    def __len__(self) -> int:
        return len(self.grades)

    def take(self, rows: np.ndarray) -> "Sample":
        return Sample(self.probabilities[rows], self.grades[rows], self.queries[rows])

    @property
    def largest_right(self) -> np.ndarray:
        """Whether the last stage alone gives the human grade."""
        return self.probabilities[:, -1].argmax(axis=1) == self.grades
