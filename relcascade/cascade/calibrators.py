"""Maps from raw to calibrated probabilities, as data. `fitting` makes them."""

import numpy as np

from relcascade.section import Section

_SMALLEST = 1e-9


def answered(probabilities: np.ndarray) -> np.ndarray:
    """`argmax` reads a row of NaN as grade 0, so every reader asks this first."""
    return np.isfinite(probabilities).all(axis=-1)


def chance_of(probabilities: np.ndarray, grades: np.ndarray) -> np.ndarray:
    """Each row's probability of its own grade."""
    return probabilities[np.arange(len(grades)), grades]


def log_of(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, _SMALLEST))


def softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def sharpen(probabilities: np.ndarray, power: float | np.ndarray) -> np.ndarray:
    """Over 1 it makes a row surer, and under 1 less sure. The order of its grades stays."""
    return softmax(log_of(probabilities) * power)


class Curve(Section):
    """A piecewise-linear map, flat beyond its ends."""

    x: tuple[float, ...] = (0, 1)
    y: tuple[float, ...] = (0, 1)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return np.interp(values, self.x, self.y)


class Calibrator(Section):
    """From one stage's top probability to the chance that its grade is right."""

    curves: tuple[Curve, ...] = (Curve(),)  # one for each predicted grade, or one for all
    temperature: float = 1

    def __call__(self, probabilities: np.ndarray) -> np.ndarray:
        """NaN where the model gave no answer."""
        top = sharpen(probabilities, 1 / self.temperature).max(axis=1)
        by_curve = np.stack([curve(top) for curve in self.curves], axis=1)
        return chance_of(by_curve, probabilities.argmax(axis=1) % len(self.curves))


class Pool(Section):
    """The chance of each grade given every stage so far: a weighted geometric mean of their probabilities."""

    weights: tuple[float, ...]
    bias: tuple[float, ...]

    def __call__(self, history: np.ndarray) -> np.ndarray:
        """A stage without an answer hands its weight to the others. NaN where no stage answered."""
        weights = answered(history) * np.array(self.weights)
        with np.errstate(invalid="ignore"):
            weights = weights / weights.sum(axis=1, keepdims=True) * sum(self.weights)
        return softmax(np.einsum("ns,nsg->ng", weights, np.nan_to_num(log_of(history))) + self.bias)
