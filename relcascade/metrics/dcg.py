"""The gains and discounts of discounted cumulative gain (DCG)."""

import numpy as np

from relcascade.config.running import Metrics


def grade_gains(metrics: Metrics, grades: int) -> np.ndarray:
    numbers = np.arange(grades, dtype=float)
    return numbers if metrics.gain == "linear" else 2**numbers - 1


def discount(place: np.ndarray, k: int) -> np.ndarray:
    """The weight of each place, counted from 1. It is 0 below the cut-off."""
    return np.where(place <= k, 1 / np.log2(place + 1), 0)


def total_discount(places: np.ndarray | int, k: int) -> np.ndarray:
    """Returns the summed discount of the first `places` places, which need not be a whole number."""
    return np.interp(places, np.arange(k + 1), np.append(0, discount(np.arange(1, k + 1), k).cumsum()))
