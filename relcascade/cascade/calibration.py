"""Fitting calibrators on held-out labels."""

import numpy as np
from sklearn.isotonic import IsotonicRegression

from relcascade.cascade.policy import Calibrator, Curve

# A grade that was predicted fewer times than this takes the curve fitted on all grades.
MIN_CLASS_ROWS = 50
# No sample shows that a prediction is certain, and the thresholds 0 and 1 must mean all and none.
_DOUBT = 1e-3


def isotonic_curve(top: np.ndarray, right: np.ndarray) -> Curve:
    fit = IsotonicRegression(y_min=_DOUBT, y_max=1 - _DOUBT).fit(top.astype(float), right.astype(float))
    return Curve(x=fit.X_thresholds_.tolist(), y=fit.y_thresholds_.tolist())


def per_class_isotonic(probabilities: np.ndarray, grades: np.ndarray) -> Calibrator:
    top, predicted = probabilities.max(axis=1), probabilities.argmax(axis=1)
    right = predicted == grades
    overall = isotonic_curve(top, right)
    classes = (predicted == grade for grade in range(probabilities.shape[1]))
    return Calibrator(
        curves=[isotonic_curve(top[rows], right[rows]) if rows.sum() >= MIN_CLASS_ROWS else overall for rows in classes]
    )
