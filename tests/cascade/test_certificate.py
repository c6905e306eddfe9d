from dataclasses import replace

import numpy as np
import pytest

from benchmarks.certificate import trials
from relcascade.cascade.bounds import HEAVIEST_QUERY, lower_bound, standard_error
from relcascade.cascade.certificate import certified_policy
from relcascade.cascade.folds import label
from relcascade.cascade.sample import UNLABELLED
from relcascade.config.stages import Routing
from relcascade.errors import UserError
from tests.kit import generated_sample

ON_LABELS = Routing(margin=0.01)
TWO_STAGES = {"noise": (1.0, 0.1), "costs": (0.1, 1)}


@pytest.mark.slow
@pytest.mark.parametrize("goal", [Routing(), ON_LABELS, Routing(cost_budget=0.4)], ids=lambda goal: goal.kind)
def test_over_200_trials_the_promise_fails_no_more_often_than_stated(goal):
    population = generated_sample(4000, **TWO_STAGES)
    cheap_loss = (
        population.largest_right.mean() - (population.probabilities[:, 0].argmax(1) == population.grades).mean()
    )
    assert cheap_loss > 3 * goal.allowed_loss  # There is a false promise to be made.
    outcomes = trials(population, goal, labels=3000, count=200)
    assert outcomes["broken"].mean() <= 1 - goal.confidence
    assert outcomes["certified"].mean() > 0.9
    assert outcomes["cost"].mean() < 1


def test_copies_of_a_pair_within_a_query_add_no_certainty():
    values, queries = np.random.default_rng(0).normal(size=400), np.arange(400)
    assert standard_error(values, queries) == pytest.approx(values.std(ddof=1) / 20)
    assert standard_error(values.repeat(9), queries.repeat(9)) == pytest.approx(standard_error(values, queries))


def test_the_bound_holds_where_a_few_queries_have_most_labels_and_lose_most():
    rng, passes = np.random.default_rng(0), 0
    weight_of_head = 0.004 * HEAVIEST_QUERY / (0.004 * HEAVIEST_QUERY + 0.996 * 5)
    ordinary_loss = (0.01 - 0.3 * weight_of_head) / (1 - weight_of_head)  # The true loss is just the margin.
    for _ in range(2000):
        queries = np.arange(1000).repeat(np.where(head := rng.random(1000) < 0.004, 200, 5))
        loss = np.where(head[queries], 0.3, ordinary_loss)
        differences = 1.0 * (rng.random(len(queries)) < 0.05) - (rng.random(len(queries)) < 0.05 + loss)
        passes += lower_bound(differences, queries, 0.95) >= -0.01
    assert passes / 2000 <= 0.05


def test_a_small_sample_without_a_difference_proves_nothing():
    assert (
        lower_bound(np.zeros(1000), np.arange(1000) // 10, 0.95)
        < -0.01
        < lower_bound(np.zeros(400), np.arange(400), 0.95)
    )


def test_with_too_few_labels_the_largest_runs_alone_and_the_labels_asked_for_are_enough():
    fit, few = generated_sample(800, 1), generated_sample(40, 2)
    policy, certificate = certified_policy(fit, few, ON_LABELS)
    assert (policy.stages, certificate.passed) == ((2,), False)
    np.testing.assert_array_equal(label(policy, fit).grade, fit.largest_grades)
    queries = (len(few) + certificate.labels_needed) // 5
    passes = [certified_policy(fit, generated_sample(queries, seed), ON_LABELS)[1].passed for seed in range(3, 13)]
    assert sum(passes) >= 6


def test_by_default_unlabelled_pairs_certify_a_saving_that_a_few_labels_cannot():
    def with_few_labels(sample):
        return replace(sample, grades=np.where(sample.queries < 8, sample.grades, UNLABELLED))

    fit, certify = (with_few_labels(generated_sample(1500, seed)) for seed in (1, 2))
    assert not certified_policy(fit, certify, ON_LABELS)[1].passed
    policy, certificate = certified_policy(fit, certify, Routing())
    assert (certificate.passed, certificate.expected_margin, certificate.margin) == (True, 0.01, None)
    population = generated_sample(20_000, 3)
    labelled = label(policy, population)
    assert labelled.cost.mean() < 0.8
    assert (labelled.grade == population.grades).mean() > population.largest_right.mean() - 0.01


def test_a_stage_that_earns_nothing_is_dropped():
    useless_middle = {"noise": (0.8, 9, 0.1), "costs": (0.1, 0.6, 1)}
    samples = generated_sample(1000, 1, **useless_middle), generated_sample(2000, 2, **useless_middle)
    policy, certificate = certified_policy(*samples, Routing())
    assert (policy.stages, certificate.passed) == ((0, 2), True)


def test_a_budget_below_the_cheapest_stage_is_refused():
    with pytest.raises(UserError, match=r"cheapest stage alone costs 0\.10"):
        certified_policy(generated_sample(200), generated_sample(200, 1), Routing(cost_budget=0.05))
