import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score, cohen_kappa_score, confusion_matrix

from relcascade.cascade.bounds import standard_error
from relcascade.cascade.figures import Bootstrap
from relcascade.cascade.folds import concat_folds, make_folds
from relcascade.cascade.study import Study
from relcascade.config.data import Split
from relcascade.config.stages import Routing
from relcascade.errors import UserError
from tests.kit import generated_sample

SAMPLE = generated_sample(600)


def test_figures_equal_scikit_learns_and_intervals_resample_queries():
    truth, predicted = SAMPLE.grades.repeat(4), SAMPLE.largest_grades.repeat(4)
    figures = Bootstrap(truth, SAMPLE.queries.repeat(4), 5).agreement(predicted)
    assert figures["confusion"] == confusion_matrix(truth, predicted).tolist()
    assert figures["kappa"] == pytest.approx(cohen_kappa_score(truth, predicted, weights="quadratic"))
    assert figures["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(truth, predicted))
    assert figures["severe_error_rate"] == pytest.approx((predicted[truth < 2] > 2).mean())
    width = np.diff(figures["accuracy_interval"])[0]
    assert width == pytest.approx(2 * 1.96 * standard_error(SAMPLE.largest_right * 1.0, SAMPLE.queries), rel=0.1)


def test_ece_worked_out_on_paper():
    confidence, right = np.array([0.95, 0.95, 0.25, 0.25]), np.array([True, False, True, False])
    assert Bootstrap(np.zeros(4, int), np.arange(4), 2).ece(confidence, right)[0] == pytest.approx(0.35)


def test_no_query_serves_two_purposes_in_a_fold():
    folds = make_folds(SAMPLE, Split())
    for fold in folds:
        parts = [set(fold.fit.queries), set(fold.certify.queries), set(SAMPLE.queries[fold.unseen])]
        assert sum(map(len, parts)) == len(set.union(*parts)) == 600
    np.testing.assert_array_equal(concat_folds(folds, [SAMPLE.grades[fold.unseen] for fold in folds]), SAMPLE.grades)


def test_the_study_is_consistent_with_itself():
    features = np.log(SAMPLE.probabilities[:, 0])
    study = Study(SAMPLE, ["a", "b", "c"], Routing(), Split()).run({"odd": SAMPLE.queries % 2}, features)
    largest, fixed = study["policies"]["largest"], study["policies"]["paper_fixed"]
    assert (largest["accuracy"], largest["relative_cost"]) == pytest.approx((SAMPLE.largest_right.mean(), 1))
    shares = [fixed["exits"][name]["share"] for name in ("a", "b", "c", "vote")]
    assert fixed["relative_cost"] == pytest.approx(np.dot(shares, [0.1, 0.5, 1.5, 1.5]))
    assert sum(part["pairs"] for part in fixed["slices"]["odd"].values()) == len(SAMPLE)
    assert study["calibration"]["none"]["ece"] > 2 * study["calibration"]["per_class_isotonic"]["ece"]
    costs = [point["relative_cost"] for point in study["sweep"]]
    assert costs == sorted(costs)
    baselines = study["baselines"]
    assert baselines["commonest_grade"]["accuracy"] < baselines["untuned"]["accuracy"] < largest["accuracy"]


@pytest.mark.parametrize(
    ("sample", "message"), [(generated_sample(10), "at least 50"), (SAMPLE.take(SAMPLE.grades != 3), "has the grade 3")]
)
def test_too_few_labels_or_an_absent_grade_is_named(sample, message):
    with pytest.raises(UserError, match=message):
        Study(sample, ["a", "b", "c"], Routing(), Split())
