"""Searches for the confidence thresholds of the paper's rule."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from relcascade.cascade.calibrators import Calibrator
from relcascade.cascade.rules import vote
from relcascade.cascade.sample import Sample

_MAX_COMBINATIONS = 10_000
_MAX_LEVELS = 21


class Point(NamedTuple):
    thresholds: tuple[float, ...]
    accuracy: float
    cost: float


def paper_thresholds(stages: int) -> list[float]:
    """The paper has three stages; any further one takes its last threshold."""
    return ([0.85, 0.80] + [0.75] * stages)[:stages]


def sweep(sample: Sample, calibrators: Sequence[Calibrator], fixed: Sequence[float | None]) -> list[Point]:
    """Measures the sample's accuracy and cost at each combination of thresholds.

    A stage whose entry in `fixed` is None tries evenly spaced quantiles of its confidence as thresholds.
    """
    confidences = [calibrate(sample.probabilities[:, stage]) for stage, calibrate in enumerate(calibrators)]
    right = (sample.probabilities.argmax(axis=2) == sample.grades[:, None]).T.copy()
    vote_right = vote(sample.probabilities) == sample.grades
    levels = min(_MAX_LEVELS, int(_MAX_COMBINATIONS ** (1 / max(1, list(fixed).count(None)))))
    shares = np.linspace(0, 1, max(levels, 2))[1:-1]
    choices = [
        np.unique([0, *np.quantile(confidence, shares), 1]).tolist() if threshold is None else [threshold]
        for confidence, threshold in zip(confidences, fixed, strict=True)
    ]

    def search(chosen: tuple[float, ...], waiting: np.ndarray, hits: int, cost: float) -> Iterator[Point]:
        stage = len(chosen)
        if stage == len(choices):
            hits += int(np.count_nonzero(vote_right & waiting))
            yield Point(chosen, hits / len(sample), cost / len(sample))
            return
        cost += float(sample.costs[stage] * np.count_nonzero(waiting))
        for threshold in choices[stage] if waiting.any() else choices[stage][:1]:
            accepted = waiting & (confidences[stage] > threshold)
            gained = int(np.count_nonzero(accepted & right[stage]))
            yield from search((*chosen, threshold), waiting & ~accepted, hits + gained, cost)

    return list(search((), np.ones(len(sample), bool), 0, 0.0))


def best_within(points: Sequence[Point], cost: float) -> Point:
    """The most accurate point that costs at most `cost`. If there is none, the cheapest point."""
    budget = max(cost, min(point.cost for point in points)) + 1e-9
    return max((point for point in points if point.cost <= budget), key=lambda point: (point.accuracy, -point.cost))


def cheapest(points: Sequence[Point], accuracy: float) -> Point:
    """The cheapest point that reaches `accuracy`. If there is none, the most accurate point."""
    goal = min(accuracy, max(point.accuracy for point in points))
    return min((point for point in points if point.accuracy >= goal), key=lambda point: (point.cost, -point.accuracy))
