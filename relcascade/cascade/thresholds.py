"""Thresholds for the paper's rule."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from relcascade.cascade.calibrators import Calibrator
from relcascade.cascade.rules import vote
from relcascade.cascade.sample import Sample

_MOST_COMBINATIONS = 10_000
_MOST_LEVELS = 21


@dataclass(frozen=True)
class Point:
    thresholds: tuple[float, ...]
    accuracy: float
    cost: float


def paper_thresholds(stages: int) -> list[float]:
    """The paper has three stages; any further one takes its last threshold."""
    return ([0.85, 0.80] + [0.75] * stages)[:stages]


def sweep(sample: Sample, calibrators: Sequence[Calibrator], fixed: Sequence[float | None]) -> list[Point]:
    """The sample's accuracy and cost at each combination of thresholds.

    A stage with a fixed threshold keeps it. The others try evenly spaced shares of their pairs.
    """
    confidences = [calibrate(sample.probabilities[:, stage]) for stage, calibrate in enumerate(calibrators)]
    right = (sample.probabilities.argmax(axis=2) == sample.grades[:, None]).T.copy()
    vote_right = vote(sample.probabilities) == sample.grades
    levels = min(_MOST_LEVELS, int(_MOST_COMBINATIONS ** (1 / max(1, list(fixed).count(None)))))
    shares = np.linspace(0, 1, max(levels, 2))[1:-1]
    choices = [
        np.unique([0, *np.quantile(confidence, shares), 1]).tolist() if threshold is None else [threshold]
        for confidence, threshold in zip(confidences, fixed, strict=True)
    ]

    def onward(chosen: tuple[float, ...], waiting: np.ndarray, hits: int, spent: float) -> Iterator[Point]:
        stage = len(chosen)
        if stage == len(choices):
            yield Point(chosen, (hits + np.count_nonzero(vote_right & waiting)) / len(sample), spent / len(sample))
            return
        spent += float(sample.costs[stage] * np.count_nonzero(waiting))
        for threshold in choices[stage] if waiting.any() else choices[stage][:1]:
            stands = waiting & (confidences[stage] > threshold)
            gained = int(np.count_nonzero(stands & right[stage]))
            yield from onward((*chosen, threshold), waiting & ~stands, hits + gained, spent)

    return list(onward((), np.ones(len(sample), bool), 0, 0.0))


def best_within(points: Sequence[Point], cost: float) -> Point:
    """The most accurate point that costs no more; if none does, the cheapest."""
    budget = max(cost, min(point.cost for point in points)) + 1e-9
    return max((point for point in points if point.cost <= budget), key=lambda point: (point.accuracy, -point.cost))


def cheapest(points: Sequence[Point], accuracy: float) -> Point:
    """The cheapest point that reaches the accuracy; if none does, the most accurate."""
    goal = min(accuracy, max(point.accuracy for point in points))
    return min((point for point in points if point.accuracy >= goal), key=lambda point: (point.cost, -point.accuracy))
