"""Computes accuracy, kappa and expected calibration error (ECE), with 95% intervals from a bootstrap over queries."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from relcascade.cascade.folds import Predictions
from relcascade.cascade.sample import Sample
from relcascade.config.stages import VOTE

ECE_BINS = 10
_DRAWS = 400
_UNBOUNDED = ("relative_cost", "calls")

Figures = dict[str, Any]


class Bootstrap:
    """Computes a metric on many resamples (draws) of the queries at once. Draw 0 is the original sample."""

    def __init__(self, truth: np.ndarray, queries: np.ndarray, grades: int) -> None:
        self._truth, self._grades = truth, grades
        _, self._queries = np.unique(queries, return_inverse=True)
        count = self._queries.max() + 1
        rng = np.random.default_rng(0)
        self._weights = np.ones((count, _DRAWS + 1))
        for draw in range(1, _DRAWS + 1):
            self._weights[:, draw] = np.bincount(rng.integers(count, size=count), minlength=count)

    def _sums(self, cells: np.ndarray | int, values: np.ndarray, size: int) -> np.ndarray:
        """Sums the values by their cell number, for every draw. The result has the shape (draws, size)."""
        places = np.broadcast_to(cells, values.shape), self._queries
        return (sparse.csr_array((values.astype(float), places), (size, len(self._weights))) @ self._weights).T

    def mean(self, values: np.ndarray, rows: np.ndarray | bool = True) -> np.ndarray:
        rows = np.broadcast_to(rows, values.shape)
        return _ratio(self._sums(0, values * rows, 1), self._sums(0, rows, 1))[:, 0]

    def ece(self, confidence: np.ndarray, right: np.ndarray, rows: np.ndarray | bool = True) -> np.ndarray:
        rows = np.broadcast_to(rows, right.shape)
        gaps = self._sums(_bins(confidence), (confidence - right) * rows, ECE_BINS)
        return _ratio(np.abs(gaps).sum(axis=1), self._sums(0, rows, 1)[:, 0])

    def agreement(self, predicted: np.ndarray, rows: np.ndarray | bool = True) -> Figures:
        """Accuracy and the other metrics of the confusion matrix, which has one row for each human grade."""
        size = self._grades
        cells = self._truth * size + predicted
        matrix = self._sums(cells, np.broadcast_to(rows, cells.shape), size**2).reshape(-1, size, size)
        total, actual, given = matrix.sum(axis=(1, 2)), matrix.sum(axis=2), matrix.sum(axis=1)
        hits = np.einsum("dgg->dg", matrix)
        grades = np.arange(size)
        distance = (grades[:, None] - grades) ** 2
        chance_distance = np.einsum("da,dg,ag->d", actual, given, distance)
        bad, good = grades < (size - 1) / 2, grades > (size - 1) / 2
        draws = {
            "accuracy": _ratio(hits.sum(axis=1), total),
            "balanced_accuracy": _ratio(np.nansum(_ratio(hits, actual), axis=1), (actual > 0).sum(axis=1)),
            "kappa": 1 - _ratio((matrix * distance).sum(axis=(1, 2)) * total, chance_distance),
            "severe_error_rate": _ratio(matrix[:, bad][:, :, good].sum(axis=(1, 2)), actual[:, bad].sum(axis=1)),
        }
        return {"pairs": int(total[0]), **with_intervals(draws), "confusion": matrix[0].astype(int).tolist()}


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator > 0, denominator, np.nan)


def _bins(confidence: np.ndarray) -> np.ndarray:
    return np.minimum((confidence * ECE_BINS).astype(int), ECE_BINS - 1)


def with_intervals(draws: Mapping[str, np.ndarray]) -> Figures:
    """Turns each metric's draws into the keys `name` and `name_interval`. Both are None for an undefined metric.

    The interval is the value plus or minus 1.96 standard deviations of the draws. Percentiles of the draws would be
    wrong for ECE, because every resampling inflates it.
    """
    figures: Figures = {}
    for name, values in draws.items():
        figures[name] = figures[f"{name}_interval"] = None
        if np.isfinite(values[0]):
            spread = 1.96 * np.nanstd(values)
            signed = name in ("kappa", "difference")
            ends = np.clip(
                [values[0] - spread, values[0] + spread], -1 if signed else 0, None if name in _UNBOUNDED else 1
            )
            figures[name], figures[f"{name}_interval"] = float(values[0]), ends.tolist()
    return figures


def reliability(confidence: np.ndarray, right: np.ndarray) -> list[Figures]:
    """The points of a reliability diagram."""
    bins = _bins(confidence)
    return [
        {"confidence": float(confidence[rows].mean()), "accuracy": float(right[rows].mean()), "pairs": int(rows.sum())}
        for rows in (bins == number for number in np.unique(bins))
    ]


def describe(
    predictions: Predictions,
    sample: Sample,
    stages: Sequence[str],
    bootstrap: Bootstrap,
    traffic: tuple[Predictions, Bootstrap] | None = None,
) -> Figures:
    """A policy's quality and cost, over all pairs and for the pairs that leave at each exit.

    The cost and the exits' shares need no labels, so they come from `traffic` if a larger sample is given there.
    """
    routes, over_routes = traffic or (predictions, bootstrap)
    right, confidence = predictions.grade == sample.grades, predictions.confidence
    exits = {}
    for number, name in [*enumerate(stages), (-1, VOTE)]:
        rows = predictions.exit == number
        draws = {
            "share": over_routes.mean(routes.exit == number),
            "accuracy": bootstrap.mean(right, rows),
            "ece": bootstrap.ece(confidence, right, rows),
        }
        exits[name] = {"pairs": int(rows.sum()), **with_intervals(draws)}
    ece_by_grade = [bootstrap.ece(each, sample.grades == grade) for grade, each in enumerate(predictions.calibrated.T)]
    draws = {
        "relative_cost": over_routes.mean(routes.cost),
        "difference": bootstrap.mean(right.astype(float) - sample.largest_right),
        "ece": bootstrap.ece(confidence, right),
        "probabilities_ece": np.mean(ece_by_grade, axis=0),
    }
    figures = bootstrap.agreement(predictions.grade) | with_intervals(draws)
    return figures | {"exits": exits, "reliability": reliability(confidence, right)}
