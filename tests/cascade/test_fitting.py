import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.isotonic import IsotonicRegression

from relcascade.cascade.calibrators import softmax
from relcascade.cascade.fitting import METHODS, fit_ensemble, global_isotonic, per_class_isotonic, temperature
from tests.kit import generated_sample

SAMPLE = generated_sample(2000, noise=(0,), costs=(1,), overconfidence=(3,))
OVERCONFIDENT, GRADES = SAMPLE.probabilities[:, 0], SAMPLE.grades


def test_per_class_isotonic_equals_scikit_learn_on_each_predicted_class():
    confidence = per_class_isotonic(OVERCONFIDENT, GRADES)(OVERCONFIDENT)
    for grade in range(5):
        rows = OVERCONFIDENT.argmax(axis=1) == grade
        expected = IsotonicRegression().fit_transform(OVERCONFIDENT[rows].max(axis=1), GRADES[rows] == grade)
        np.testing.assert_allclose(confidence[rows], expected, atol=2e-3)


def test_a_thin_class_takes_the_global_curve():
    rows = (OVERCONFIDENT.argmax(axis=1) != 2) | (np.arange(len(GRADES)) < 100)
    fitted = per_class_isotonic(OVERCONFIDENT[rows], GRADES[rows])
    assert fitted.curves[2] == global_isotonic(OVERCONFIDENT[rows], GRADES[rows]).curves[0] != fitted.curves[1]


@given(st.integers(1, 80), st.integers(0, 4))
def test_isotonic_confidence_is_finite_and_monotone_however_few_the_labels(count, grade):
    probabilities = softmax(np.linspace(0.01, 40, 50)[:, None] * np.eye(5)[grade])
    confidence = per_class_isotonic(OVERCONFIDENT[:count], GRADES[:count])(probabilities)
    assert ((confidence > 0) & (confidence < 1)).all()
    assert (np.diff(confidence) >= 0).all()


@pytest.mark.parametrize("method", [name for name in METHODS if name != "none"])
def test_each_method_removes_overconfidence_and_works_on_a_few_labels(method):
    confidence = METHODS[method](OVERCONFIDENT[:5000], GRADES[:5000])(OVERCONFIDENT[5000:])
    accuracy = (OVERCONFIDENT.argmax(axis=1) == GRADES)[5000:].mean()
    assert confidence.mean() == pytest.approx(accuracy, abs=0.02)
    assert OVERCONFIDENT.max(axis=1).mean() > accuracy + 0.15
    assert np.isfinite(METHODS[method](OVERCONFIDENT[:3], GRADES[:3])(OVERCONFIDENT)).all()


def test_the_planted_temperature_is_found():
    assert temperature(OVERCONFIDENT, GRADES).temperature == pytest.approx(3, rel=0.05)


def test_an_ensemble_takes_a_bias_only_after_a_drift():
    assert not any(fit_ensemble(SAMPLE.probabilities, GRADES).bias)
    kept = (GRADES != 0) | (np.arange(len(GRADES)) % 3 == 0)
    bias = fit_ensemble(SAMPLE.probabilities[kept], GRADES[kept]).bias
    assert bias[0] - np.mean(bias[1:]) == pytest.approx(-np.log(3), abs=0.15)
