import numpy as np
import pytest

from relcascade.config.stages import Stage
from relcascade.models.scorer import Scorer
from relcascade.models.tuning.cut_offs import matching_biases, needs_cut_offs
from relcascade.models.tuning.finetune import finetune
from tests.kit import colour_examples, make_settings, tiny_model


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


def test_a_stage_that_learnt_little_from_few_labels_gives_each_grade_its_share(tmp_path):
    examples = colour_examples()
    finetune(make_settings(tmp_path), Stage(name="s", model=tiny_model(tmp_path, "bert")), examples, tmp_path / "s")
    scores = Scorer(tmp_path / "s").score(examples["query"].tolist(), examples["product_text"].tolist())
    np.testing.assert_allclose(np.bincount(scores.probabilities.argmax(axis=1)), np.bincount(examples["grade"]), atol=4)
