"""Calibrators and ensembles turn raw probabilities into calibrated ones. fitting.py fits them to labels."""

import numpy as np
from scipy import special

from relcascade.section import Section

_MIN_PROBABILITY = 1e-9


def answered(probabilities: np.ndarray) -> np.ndarray:
    """True for each row that the model could score. Check it before `argmax`, which reads a row of NaN as grade 0."""
    return np.isfinite(probabilities).all(axis=-1)


def probability_of(probabilities: np.ndarray, grades: np.ndarray) -> np.ndarray:
    """Picks from each row the probability of that row's entry in `grades`."""
    return probabilities[np.arange(len(grades)), grades]


def log_of(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, _MIN_PROBABILITY))


def softmax(logits: np.ndarray) -> np.ndarray:
    # Rows of a few grades are so short that numpy is several times faster when it goes by columns.
    return special.softmax(np.asfortranarray(logits), axis=1)


def temperature_scale(probabilities: np.ndarray, inverse_temperature: float | np.ndarray) -> np.ndarray:
    """A value above 1 makes a row more confident, and one below 1 less confident. The grades keep their order."""
    return softmax(log_of(probabilities) * inverse_temperature)


class Curve(Section):
    """A piecewise-linear function through the points (x, y). It is constant beyond the first and the last."""

    x: tuple[float, ...] = (0, 1)
    y: tuple[float, ...] = (0, 1)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return np.interp(values, self.x, self.y)


class Calibrator(Section):
    """Maps one stage's top probability to the probability that its predicted grade is correct."""

    curves: tuple[Curve, ...] = (Curve(),)  # one for each predicted grade, or one for all
    temperature: float = 1

    def __call__(self, probabilities: np.ndarray) -> np.ndarray:
        """Returns one confidence for each row, or NaN where the model gave no answer."""
        top = temperature_scale(probabilities, 1 / self.temperature).max(axis=1)
        by_curve = np.stack([curve(top) for curve in self.curves], axis=1)
        return probability_of(by_curve, probabilities.argmax(axis=1) % len(self.curves))


class Ensemble(Section):
    """Combines the stages that a pair has visited into one probability for each grade: a weighted geometric mean."""

    weights: tuple[float, ...]
    bias: tuple[float, ...]

    def __call__(self, history: np.ndarray) -> np.ndarray:
        """The stages that answered share the weight of any that did not. The result is NaN if none answered."""
        weights = answered(history) * np.array(self.weights)
        with np.errstate(invalid="ignore"):
            weights = weights / weights.sum(axis=1, keepdims=True) * sum(self.weights)
        return softmax(np.einsum("ns,nsg->ng", weights, np.nan_to_num(log_of(history))) + self.bias)
