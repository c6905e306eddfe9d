import numpy as np
import pytest

from relcascade.cascade.choice import calibrated_at_exits, choose_policy
from relcascade.cascade.fitting import fit_calibrators
from relcascade.cascade.folds import label
from relcascade.cascade.policy import Policy
from relcascade.cascade.thresholds import sweep
from relcascade.config.stages import Routing
from tests.kit import generated_sample, paper_policy

NAN = [np.nan] * 5
FREE = [None] * 3


def says(grade, top):
    return [top if each == grade else (1 - top) / 4 for each in range(5)]


@pytest.mark.parametrize(
    ("stages", "outcome", "grade", "depth"),
    [
        ([says(1, 0.9), says(2, 0.9), says(3, 0.9)], "accepted", 1, 1),
        ([says(1, 0.84), says(2, 0.81), says(3, 0.9)], "accepted", 2, 2),
        ([says(1, 0.5), says(2, 0.5), says(3, 0.76)], "accepted", 3, 3),
        ([says(1, 0.5), says(1, 0.5), says(3, 0.7)], "voted", 1, 3),
        ([says(1, 0.5), says(4, 0.3), says(3, 0.7)], "voted", 4, 3),
        ([NAN, says(2, 0.9), NAN], "accepted", 2, 2),
        ([NAN, says(2, 0.5), NAN], "voted", 2, 3),
    ],
)
def test_the_papers_rule_on_cases_worked_out_on_paper(stages, outcome, grade, depth):
    routed = paper_policy([0.85, 0.8, 0.75]).route(np.array([stages]))
    assert (routed.outcome[0], routed.grade[0], routed.depth[0]) == (outcome, grade, depth)
    assert routed.calibrated.sum() == pytest.approx(1)


@pytest.fixture(scope="module")
def samples():
    return generated_sample(1000, 1), generated_sample(1500, 2), generated_sample(8000, 3)


@pytest.mark.parametrize("policy", [None, "paper_tuned"])
def test_nan_never_becomes_a_label(samples, policy):
    chosen, _ = choose_policy(*samples[:2], Routing(policy=policy), FREE)
    routed = chosen.route(np.array([[NAN] * 3, [NAN, says(3, 0.9), says(3, 0.9)]]))
    assert (routed.outcome[0], routed.grade[1]) == ("unscorable", 3)


def test_the_sweep_reports_what_routing_does(samples):
    fit, tune, _ = samples
    policy, _ = choose_policy(fit, tune, Routing(policy="paper_fixed"), FREE)
    points = sweep(tune, fit_calibrators(fit), [None, 0.6, None])
    assert {point.thresholds[1] for point in points} == {0.6}
    for point in points[::37]:
        rule = policy.rule.model_copy(update={"thresholds": point.thresholds})
        labelled = label(policy.model_copy(update={"rule": rule}), tune)
        assert (point.accuracy, point.cost) == pytest.approx(
            ((labelled.grade == tune.grades).mean(), labelled.cost.mean())
        )


def test_one_setting_gives_the_papers_exact_policy_and_a_set_threshold_is_kept(samples):
    policy, certificate = choose_policy(*samples[:2], Routing(policy="paper_fixed"), FREE)
    assert (policy.rule.thresholds, len(policy.rule.calibrators[0].curves)) == ((0.85, 0.8, 0.75), 5)
    assert certificate is not None
    policy, certificate = choose_policy(*samples[:2], Routing(), [0.7, None, None])
    assert (policy.rule.thresholds[0], certificate) == (0.7, None)


def test_each_exit_is_calibrated_even_where_the_ensembles_are_not_and_no_grade_changes(samples):
    fit, certify, unseen = samples
    raw = paper_policy([0.8, 0.7, 0.6])
    before, after = label(raw, unseen), label(calibrated_at_exits(raw, fit.joined(certify)), unseen)
    np.testing.assert_array_equal([before.grade, before.exit], [after.grade, after.exit])
    first = before.exit == 0
    accuracy = (before.grade == unseen.grades)[first].mean()
    assert abs(after.confidence[first].mean() - accuracy) < 0.02 < abs(before.confidence[first].mean() - accuracy)


@pytest.mark.parametrize("policy", [None, "paper_fixed", "paper_tuned"])
def test_a_policy_is_data_and_its_confidence_is_calibrated_at_each_exit(samples, policy):
    fit, certify, unseen = samples
    chosen, _ = choose_policy(fit, certify, Routing(policy=policy), FREE)
    labelled = label(Policy.model_validate_json(chosen.model_dump_json()), unseen)
    np.testing.assert_array_equal(labelled.calibrated, label(chosen, unseen).calibrated)
    exits = [rows for rows in (labelled.exit == number for number in range(-1, 3)) if rows.sum() > 3000]
    assert len(exits) >= 2
    for rows in exits:
        assert labelled.confidence[rows].mean() == pytest.approx(
            (labelled.grade == unseen.grades)[rows].mean(), abs=0.02
        )
