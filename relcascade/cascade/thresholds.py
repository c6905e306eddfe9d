"""Searching thresholds for the paper's rule."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from relcascade.cascade.policy import vote
from relcascade.cascade.sample import Sample

_MOST_COMBINATIONS = 10_000
_MOST_LEVELS = 21


@dataclass(frozen=True)
class Point:
    thresholds: tuple[float, ...]
    accuracy: float
    cost: float


def sweep(sample: Sample, confidences: np.ndarray, costs: np.ndarray, fixed: Sequence[float | None]) -> list[Point]:
    """The sample's accuracy and cost at each combination of thresholds, from (pairs, stages) confidences.

    A stage with a fixed threshold keeps it. The others try evenly spaced shares of their pairs.
    """
    right = sample.probabilities.argmax(axis=2) == sample.grades[:, None]
    vote_right = vote(sample.probabilities) == sample.grades
    levels = min(_MOST_LEVELS, int(_MOST_COMBINATIONS ** (1 / max(1, list(fixed).count(None)))))
    shares = np.linspace(0, 1, max(levels, 2))[1:-1]
    choices = [
        np.unique([0, *np.quantile(confidence, shares), 1]).tolist() if threshold is None else [threshold]
        for confidence, threshold in zip(confidences.T, fixed, strict=True)
    ]

    def onward(chosen: tuple[float, ...], waiting: np.ndarray, hits: int, spent: float) -> Iterator[Point]:
        stage = len(chosen)
        if stage == len(choices):
            yield Point(chosen, (hits + vote_right[waiting].sum()) / len(sample), spent / len(sample))
            return
        for threshold in choices[stage] if len(waiting) else choices[stage][:1]:
            stands = confidences[waiting, stage] > threshold
            gained = right[waiting[stands], stage].sum()
            yield from onward(
                (*chosen, threshold), waiting[~stands], hits + gained, spent + costs[stage] * len(waiting)
            )

    return list(onward((), np.arange(len(sample)), 0, 0.0))


def cheapest(points: Sequence[Point], accuracy: float) -> Point:
    """The cheapest point that reaches the accuracy; if none does, the most accurate."""
    goal = min(accuracy, max(point.accuracy for point in points))
    return min((point for point in points if point.accuracy >= goal), key=lambda point: (point.cost, -point.accuracy))
