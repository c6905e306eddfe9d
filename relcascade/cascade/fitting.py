"""Fitting calibrators and pools on held-out labels."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit, logit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression

from relcascade.cascade.calibrators import Calibrator, Curve, Pool, chance_of, log_of, sharpen, softmax
from relcascade.cascade.sample import Sample

# A grade that was predicted fewer times than this takes the curve fitted on all grades.
MIN_CLASS_ROWS = 50
# No sample shows that a prediction is certain, and the thresholds 0 and 1 must mean all and none.
_DOUBT = 1e-3
_HISTOGRAM_BINS = 15

Method = Callable[[np.ndarray, np.ndarray], Calibrator]


def _top_and_right(probabilities: np.ndarray, grades: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return probabilities.max(axis=1).astype(float), (probabilities.argmax(axis=1) == grades).astype(float)


def _curve(x: np.ndarray, y: np.ndarray) -> Curve:
    return Curve(x=tuple(x.tolist()), y=tuple(np.clip(y, _DOUBT, 1 - _DOUBT).tolist()))


def global_isotonic(probabilities: np.ndarray, grades: np.ndarray) -> Calibrator:
    fit = IsotonicRegression().fit(*_top_and_right(probabilities, grades))
    return Calibrator(curves=(_curve(fit.X_thresholds_, fit.y_thresholds_),))


def per_class_isotonic(probabilities: np.ndarray, grades: np.ndarray) -> Calibrator:
    curves: list[Curve] = []
    for grade in range(probabilities.shape[1]):
        rows = probabilities.argmax(axis=1) == grade
        rows |= rows.sum() < MIN_CLASS_ROWS
        curves += global_isotonic(probabilities[rows], grades[rows]).curves
    return Calibrator(curves=tuple(curves))


def platt(probabilities: np.ndarray, grades: np.ndarray) -> Calibrator:
    top, right = _top_and_right(probabilities, grades)
    # One wrong and one right answer are added, so that a stage that is never wrong can be fitted too.
    odds = logit(np.clip([*top, 0.5, 0.5], 1e-6, 1 - 1e-6))
    fit = LogisticRegression().fit(odds[:, None], [*right, 0, 1])
    knots = np.linspace(odds.min(), odds.max(), 200)
    return Calibrator(curves=(_curve(expit(knots), fit.predict_proba(knots[:, None])[:, 1]),))


def histogram(probabilities: np.ndarray, grades: np.ndarray) -> Calibrator:
    """Bins of equal size, each a flat step."""
    top, right = _top_and_right(probabilities, grades)
    starts = np.unique(np.quantile(top, np.arange(_HISTOGRAM_BINS) / _HISTOGRAM_BINS, method="lower"))
    bins = np.searchsorted(starts, top, side="right") - 1
    ends = np.nextafter([*starts[1:], 2], 0)
    return Calibrator(
        curves=(_curve(np.c_[starts, ends].ravel(), (np.bincount(bins, right) / np.bincount(bins)).repeat(2)),)
    )


class _GivenLogits(ClassifierMixin, BaseEstimator):
    """Scikit-learn calibrates estimators, so stored logits pose as one."""

    def fit(self, logits: np.ndarray, grades: np.ndarray, sample_weight: object = None) -> "_GivenLogits":
        self.classes_ = np.arange(logits.shape[1])
        return self

    def decision_function(self, logits: np.ndarray) -> np.ndarray:
        return logits

    def predict(self, logits: np.ndarray) -> np.ndarray:
        return logits.argmax(axis=1)


def temperature(probabilities: np.ndarray, grades: np.ndarray) -> Calibrator:
    size = probabilities.shape[1]
    # A row of equal logits for each grade moves no temperature, and lets a rare grade be absent.
    logits, grades = np.vstack([log_of(probabilities), np.zeros((size, size))]), np.r_[grades, :size]
    rows = np.arange(len(grades))
    fit = CalibratedClassifierCV(_GivenLogits(), method="temperature", cv=[(rows, rows)]).fit(logits, grades)
    return Calibrator(temperature=1 / float(fit.calibrated_classifiers_[0].calibrators[0].beta_))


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


def fit_pool(history: np.ndarray, grades: np.ndarray, allow_bias: bool = True) -> Pool:
    """Maximum likelihood. Grades get a bias only where the data demands one (by BIC), as after a drift:
    a bias that is mere noise changes grades, and gains nothing."""
    rows, stages, size = history.shape
    logs, truth = log_of(history), np.eye(size)[grades]

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        chances = softmax(np.einsum("s,nsg->ng", values[:stages], logs) + values[stages:])
        error = chances - truth
        gradient = np.r_[np.einsum("ng,nsg->s", error, logs), error.sum(axis=0)]
        return -np.log(chances[truth > 0] + 1e-300).sum() + values @ values / 2, gradient + values

    start = np.r_[np.full(stages, 1 / stages), np.zeros(size)]
    plain, biased = (
        minimize(loss, start, jac=True, method="L-BFGS-B", bounds=[(_DOUBT, None)] * stages + [bias] * size)
        for bias in ((0, 0), (None, None))
    )
    best = biased if allow_bias and 2 * (plain.fun - biased.fun) > (size - 1) * np.log(rows) else plain
    return Pool(weights=best.x[:stages].tolist(), bias=best.x[stages:].tolist())


def fit_sharpness(chances: np.ndarray, given: np.ndarray, grades: np.ndarray) -> float:
    """The power under which the chance of the `given` grade best predicts that it is right.

    It is 1 unless the data demands another (by BIC), since an exit's few rows are noisier than the pool's many.
    """

    def loss(log_power: float) -> float:
        confidence = chance_of(sharpen(chances, np.exp(log_power)), given)
        return -log_of(np.where(given == grades, confidence, 1 - confidence)).sum()

    best = minimize_scalar(loss, bounds=(-1.5, 1.5))
    demanded = len(given) >= MIN_CLASS_ROWS and 2 * (loss(0) - best.fun) > np.log(len(given))
    return float(np.exp(best.x)) if demanded else 1.0


def fit_pools(sample: Sample) -> tuple[Pool, ...]:
    """One for each exit."""
    depths = range(1, sample.probabilities.shape[1] + 1)
    return tuple(fit_pool(sample.probabilities[:, :depth], sample.grades) for depth in depths)
