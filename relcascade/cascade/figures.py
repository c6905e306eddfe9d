"""Quality figures with 95% intervals, from a bootstrap that resamples whole queries."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from relcascade.cascade.folds import Labelled
from relcascade.cascade.sample import Sample
from relcascade.config.stages import VOTE

ECE_BINS = 10
_DRAWS = 400

Figures = dict[str, Any]


class Bootstrap:
    """Each figure is first computed for every draw, with the sample itself as draw 0."""

    def __init__(self, truth: np.ndarray, queries: np.ndarray, grades: int) -> None:
        self._truth, self._grades = truth, grades
        _, self._queries = np.unique(queries, return_inverse=True)
        count = self._queries.max() + 1
        rng = np.random.default_rng(0)
        self._weights = np.ones((count, _DRAWS + 1))
        for draw in range(1, _DRAWS + 1):
            self._weights[:, draw] = np.bincount(rng.integers(count, size=count), minlength=count)

    def _sums(self, cells: np.ndarray | int, values: np.ndarray, size: int) -> np.ndarray:
        """(draws, size): the values summed in each cell."""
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
        """Accuracy and the other figures of the confusion matrix, whose rows are the human grades."""
        size = self._grades
        cells = self._truth * size + predicted
        matrix = self._sums(cells, np.broadcast_to(rows, cells.shape), size**2).reshape(-1, size, size)
        total, actual, given = matrix.sum(axis=(1, 2)), matrix.sum(axis=2), matrix.sum(axis=1)
        hits = np.einsum("dgg->dg", matrix)
        grades = np.arange(size)
        distance = (grades[:, None] - grades) ** 2
        by_chance = np.einsum("da,dg,ag->d", actual, given, distance)
        bad, good = grades < (size - 1) / 2, grades > (size - 1) / 2
        draws = {
            "accuracy": _ratio(hits.sum(axis=1), total),
            "balanced_accuracy": _ratio(np.nansum(_ratio(hits, actual), axis=1), (actual > 0).sum(axis=1)),
            "kappa": 1 - _ratio((matrix * distance).sum(axis=(1, 2)) * total, by_chance),
            "severe_error_rate": _ratio(matrix[:, bad][:, :, good].sum(axis=(1, 2)), actual[:, bad].sum(axis=1)),
        }
        return {"pairs": int(total[0]), **with_intervals(draws), "confusion": matrix[0].astype(int).tolist()}


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return top / np.where(bottom > 0, bottom, np.nan)


def _bins(confidence: np.ndarray) -> np.ndarray:
    return np.minimum((confidence * ECE_BINS).astype(int), ECE_BINS - 1)


def with_intervals(draws: Mapping[str, np.ndarray]) -> Figures:
    """`name` and `name_interval` for each; both None where the figure is undefined.

    The interval is the figure plus or minus 1.96 deviations of the draws. Their percentiles would not do
    for ECE, which every resampling inflates.
    """
    figures: Figures = {}
    for name, values in draws.items():
        figures[name] = figures[f"{name}_interval"] = None
        if np.isfinite(values[0]):
            spread = 1.96 * np.nanstd(values)
            signed = name in ("kappa", "difference")
            ends = np.clip([values[0] - spread, values[0] + spread], -1 if signed else 0, None if "cost" in name else 1)
            figures[name], figures[f"{name}_interval"] = float(values[0]), ends.tolist()
    return figures


def reliability(confidence: np.ndarray, right: np.ndarray) -> list[Figures]:
    """The points of a reliability diagram."""
    bins = _bins(confidence)
    return [
        {"confidence": float(confidence[rows].mean()), "accuracy": float(right[rows].mean()), "pairs": int(rows.sum())}
        for rows in (bins == number for number in np.unique(bins))
    ]


def describe(labelled: Labelled, sample: Sample, stages: Sequence[str], bootstrap: Bootstrap) -> Figures:
    """A policy's quality and cost, whole and at each exit."""
    right, confidence = labelled.grade == sample.grades, labelled.confidence
    exits = {}
    for number, name in [*enumerate(stages), (-1, VOTE)]:
        rows = labelled.exit == number
        draws = {"share": bootstrap.mean(rows), "accuracy": bootstrap.mean(right, rows)}
        exits[name] = {
            "pairs": int(rows.sum()),
            **with_intervals(draws | {"ece": bootstrap.ece(confidence, right, rows)}),
        }
    draws = {
        "relative_cost": bootstrap.mean(labelled.cost),
        "difference": bootstrap.mean(right.astype(float) - sample.largest_right),
        "ece": bootstrap.ece(confidence, right),
        "probabilities_ece": np.mean(
            [bootstrap.ece(chance, sample.grades == grade) for grade, chance in enumerate(labelled.calibrated.T)],
            axis=0,
        ),
    }
    figures = bootstrap.agreement(labelled.grade) | with_intervals(draws)
    return figures | {"exits": exits, "reliability": reliability(confidence, right)}
