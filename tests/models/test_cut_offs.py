import numpy as np
import pytest

from relcascade.models.cut_offs import matching_biases, needs_cut_offs


def test_only_few_labels_without_a_dominant_grade_need_them():
    even, skewed = np.eye(5), np.eye(5)[[0, 1, 2, 3, 4, 4, 4, 4]]
    assert needs_cut_offs(even.repeat(60, axis=0))
    assert not needs_cut_offs(even.repeat(600, axis=0))
    assert not needs_cut_offs(skewed.repeat(40, axis=0))


@pytest.mark.parametrize("slope", [0.01, 0.3, 5])
@pytest.mark.parametrize("shares", [(0.15, 0.15, 0.22, 0.2, 0.28), (0.1, 0.02, 0.26, 0.62), (0.3, 0.7)])
def test_each_grade_becomes_the_likeliest_in_its_share_of_the_rows(slope, shares):
    rng, steps = np.random.default_rng(0), np.arange(len(shares))
    scores = rng.normal(size=1000)
    logits = slope * np.outer(scores, steps) + rng.normal(size=len(steps)) / 4
    grades = (logits + matching_biases(logits, np.array(shares))).argmax(axis=1)
    np.testing.assert_allclose(np.bincount(grades) / len(grades), shares, atol=0.015)
    assert (np.diff(grades[scores.argsort()]) >= 0).all()


def test_a_model_that_separates_the_grades_is_left_alone():
    grades = np.arange(100) % 3
    assert abs(matching_biases(4 * np.eye(3)[grades], np.bincount(grades) / 100)).max() < 1e-6
