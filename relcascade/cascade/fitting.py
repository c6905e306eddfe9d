"""Fits calibrators, ensembles and temperatures to held-out labels."""

from collections.abc import Callable
from functools import cache
from statistics import NormalDist

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit, log_softmax, logit, softmax
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression

from relcascade.cascade.calibrators import Calibrator, Curve, Ensemble, log_of, probability_of, temperature_scale
from relcascade.cascade.sample import Sample

# A grade that was predicted fewer times than this takes the curve fitted on all grades.
MIN_CLASS_ROWS = 50
# Confidence stays this far from 0 and 1. No sample proves certainty, and thresholds 0 and 1 must accept all and none.
_EPSILON = 1e-3
_HISTOGRAM_BINS = 15
_LEANING_STEPS = 21

Method = Callable[[np.ndarray, np.ndarray], Calibrator]


def _confidence_and_correctness(probabilities: np.ndarray, grades: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return probabilities.max(axis=1).astype(float), (probabilities.argmax(axis=1) == grades).astype(float)


def _curve(x: np.ndarray, y: np.ndarray) -> Curve:
    return Curve(x=tuple(x.tolist()), y=tuple(np.clip(y, _EPSILON, 1 - _EPSILON).tolist()))


def global_isotonic(probabilities: np.ndarray, grades: np.ndarray) -> Calibrator:
    fit = IsotonicRegression().fit(*_confidence_and_correctness(probabilities, grades))
    return Calibrator(curves=(_curve(fit.X_thresholds_, fit.y_thresholds_),))


def per_class_isotonic(probabilities: np.ndarray, grades: np.ndarray) -> Calibrator:
    curves: list[Curve] = []
    for grade in range(probabilities.shape[1]):
        rows = probabilities.argmax(axis=1) == grade
        rows |= rows.sum() < MIN_CLASS_ROWS
        curves += global_isotonic(probabilities[rows], grades[rows]).curves
    return Calibrator(curves=tuple(curves))


def platt(probabilities: np.ndarray, grades: np.ndarray) -> Calibrator:
    top, right = _confidence_and_correctness(probabilities, grades)
    # One wrong and one right answer are added, so that a stage that is never wrong can be fitted too.
    logits = logit(np.clip([*top, 0.5, 0.5], 1e-6, 1 - 1e-6))
    fit = LogisticRegression().fit(logits[:, None], [*right, 0, 1])
    knots = np.linspace(logits.min(), logits.max(), 200)
    return Calibrator(curves=(_curve(expit(knots), fit.predict_proba(knots[:, None])[:, 1]),))


def histogram(probabilities: np.ndarray, grades: np.ndarray) -> Calibrator:
    """Histogram binning: each bin holds the same number of pairs, and predicts the accuracy of those pairs."""
    top, right = _confidence_and_correctness(probabilities, grades)
    starts = np.unique(np.quantile(top, np.arange(_HISTOGRAM_BINS) / _HISTOGRAM_BINS, method="lower"))
    bins = np.searchsorted(starts, top, side="right") - 1
    ends = np.nextafter([*starts[1:], 2], 0)
    accuracy = np.bincount(bins, right) / np.bincount(bins)
    return Calibrator(curves=(_curve(np.c_[starts, ends].ravel(), accuracy.repeat(2)),))


def temperature(probabilities: np.ndarray, grades: np.ndarray) -> Calibrator:
    def log_loss(log_temperature: float) -> float:
        return -probability_of(log_softmax(log_of(probabilities) / np.exp(log_temperature), axis=1), grades).sum()

    return Calibrator(temperature=float(np.exp(minimize_scalar(log_loss, bounds=(-10, 10)).x)))


METHODS: dict[str, Method] = {
    "none": lambda probabilities, grades: Calibrator(),
    "temperature": temperature,
    "platt": platt,
    "histogram": histogram,
    "global_isotonic": global_isotonic,
    "per_class_isotonic": per_class_isotonic,
}


def fit_calibrators(sample: Sample, method: Method = per_class_isotonic) -> tuple[Calibrator, ...]:
    return tuple(method(stage, sample.grades) for stage in sample.probabilities.swapaxes(0, 1))


def fit_ensemble(history: np.ndarray, grades: np.ndarray, allow_bias: bool = True) -> Ensemble:
    """Fits by maximum likelihood. The grades get a bias only if BIC favours one, as it does after the grade mix drifts.
    Otherwise the bias would be noise, which changes grades and gains no accuracy."""
    rows, stages, size = history.shape
    logs, truth = np.ascontiguousarray(log_of(history).transpose(1, 2, 0)), np.eye(size)[:, grades]

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        predicted = softmax(np.tensordot(values[:stages], logs, 1) + values[stages:, None], axis=0)
        error = predicted - truth
        gradient = np.r_[np.tensordot(logs, error, 2), error.sum(axis=1)]
        return -np.log(probability_of(predicted.T, grades) + 1e-300).sum() + values @ values / 2, gradient + values

    start = np.r_[np.full(stages, 1 / stages), np.zeros(size)]
    plain, biased = (
        minimize(loss, start, jac=True, method="L-BFGS-B", bounds=[(_EPSILON, None)] * stages + [bias] * size)
        for bias in ((0, 0), (None, None))
    )
    best = biased if allow_bias and 2 * (plain.fun - biased.fun) > (size - 1) * np.log(rows) else plain
    return Ensemble(weights=best.x[:stages].tolist(), bias=best.x[stages:].tolist())


class Ensembles:
    """Fits the ensemble of any subset of the stages to the `labels`, once for each subset."""

    def __init__(self, labels: Sample) -> None:
        self.labels = labels
        self.of = cache(lambda stages: fit_ensemble(labels.probabilities[:, stages], labels.grades))


def cautious_ensemble(ensembles: Ensembles, confidence: float) -> Ensemble:
    """The ensemble of all stages that leans on the largest as far as a likelihood-ratio test on the labels allows.

    The more it leans, the more a cheap cascade seems to lose. With few labels, it is the largest stage alone.
    """
    history, grades = ensembles.labels.probabilities, ensembles.labels.grades
    stages = tuple(range(history.shape[1]))
    best, alone = ensembles.of(stages), ensembles.of(stages[-1:])
    weights = np.linspace(best.weights, (0,) * (len(best.weights) - 1) + alone.weights, _LEANING_STEPS)
    biases = np.linspace(best.bias, alone.bias, _LEANING_STEPS)
    steps = [Ensemble(weights=each.tolist(), bias=bias.tolist()) for each, bias in zip(weights, biases, strict=True)]
    losses = np.array([-log_of(probability_of(each(history), grades)).sum() for each in steps])
    return steps[np.flatnonzero(2 * (losses - losses.min()) <= NormalDist().inv_cdf(confidence) ** 2)[-1]]


def fit_inverse_temperature(probabilities: np.ndarray, predicted: np.ndarray, grades: np.ndarray) -> float:
    """The inverse temperature at which the probability of the predicted grade best tells whether that grade is correct.

    It is 1 unless BIC favours another value, because an exit has far fewer pairs than the ensemble was fitted on.
    """

    def loss(log_value: float) -> float:
        confidence = probability_of(temperature_scale(probabilities, np.exp(log_value)), predicted)
        return -log_of(np.where(predicted == grades, confidence, 1 - confidence)).sum()

    best = minimize_scalar(loss, bounds=(-1.5, 1.5))
    significant = len(grades) >= MIN_CLASS_ROWS and 2 * (loss(0) - best.fun) > np.log(len(grades))
    return float(np.exp(best.x)) if significant else 1.0
