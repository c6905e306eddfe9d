"""Checks that compare a day with earlier ones."""

from datetime import date, timedelta
from functools import partial

import pandas as pd
import pytest

from relcascade.config.running import Checks
from relcascade.quality.baseline import Baseline, expected_row_counts
from relcascade.quality.regression import ndcg_checks, query_changes
from relcascade.quality.source import volume_checks
from tests.metrics.days import frame_of

MONDAY = date(2026, 1, 5)
DAYS = [MONDAY + timedelta(days=number) for number in range(42)]


def fired(day, rows, sizes):
    earlier = {other: size for other, size in sizes.items() if other < day}
    baseline = Baseline(expected_row_counts(day, sorted(earlier)[-7:], earlier), [])
    return [check.name for check in volume_checks(rows, baseline, Checks(), None) if not check.passed]


@pytest.mark.parametrize("weekend", [0.45, 1, 2])
@pytest.mark.parametrize("start", [0, 3, 5])
def test_a_weekly_rhythm_with_growth_fires_nothing_and_half_a_day_is_still_caught(weekend, start):
    sizes = {day: 1000 * 1.02**n * (weekend if day.weekday() > 4 else 1) for n, day in enumerate(DAYS[start:])}
    assert [day for day, rows in sizes.items() if fired(day, rows, sizes)] == []
    assert all(fired(day, sizes[day] / 2, sizes) == ["volume_ratio"] for day in list(sizes)[7:])
    assert all(fired(day, sizes[day] / 10, sizes) == ["volume_ratio"] for day in list(sizes)[1:])


@pytest.mark.parametrize("week", [0, 1, 2])
@pytest.mark.parametrize("weekday", [0, 5], ids=["Monday", "Saturday"])
def test_one_busy_day_does_not_stop_the_same_weekday_a_week_later(week, weekday):
    busy = 7 * week + weekday
    assert fired(DAYS[busy + 7], 1000, dict.fromkeys(DAYS, 1000) | {DAYS[busy]: 3000}) == []


def changes(spark, earlier, today):
    """From the rows of two days, each (ranker, query, dcg, ideal_dcg)."""

    def day(rows):
        rows = pd.DataFrame(rows, columns=["ranker", "query", "dcg", "ideal_dcg"])
        rows["judged_share"] = 1.0 * (rows["ideal_dcg"] > 0)
        return frame_of(spark, rows.assign(locale="", normalized_query=rows["query"], impressions=1.0))

    return query_changes(day(earlier), day(today))


@pytest.mark.parametrize(("dcgs", "passed"), [([0.0] * 8 + [9.0] * 92, False), ([8.7], True)])
def test_a_few_queries_that_collapse_fail_the_check_and_a_lone_small_fall_does_not(spark, dcgs, passed):
    earlier, today = ([("a", str(n), dcg, 10.0) for n, dcg in enumerate(day)] for day in ([9.0] * len(dcgs), dcgs))
    assert [check.passed for check in ndcg_checks(changes(spark, earlier, today), 10, DAYS[:2], Checks())] == [passed]


def test_a_query_that_lost_its_labels_has_not_fallen(spark):
    assert changes(spark, [("a", "q", 9.0, 10.0)], [("a", "q", 0.0, 0.0)]).isEmpty()


def test_only_a_ranker_that_fell_is_named_with_the_queries_that_fell(spark):
    dcgs = {f"q{number}": 10.0 if number else 1.0 for number in range(30)}  # q0 is the worst, and always was.
    earlier = [(ranker, query, dcg, 10.0) for ranker in ("same", "broken") for query, dcg in dcgs.items()]
    today = [("same", query, dcg, 20.0) for query, dcg in dcgs.items()] + [("new", query, 20.0, 20.0) for query in dcgs]
    today += [("broken", query, 4.0 if query >= "q2" else dcg, 20.0) for query, dcg in dcgs.items()]
    broken, same = ndcg_checks(changes(spark, earlier, today), 10, DAYS[:2], Checks())
    assert (same.name, same.value, same.passed, broken.passed) == ("ndcg_drop_of_same", 0, True, False)
    assert {row["query"] for row in broken.sample().collect()} == {query for query in dcgs if query >= "q2"}
    assert "relcascade compare broken broken --from 2026-01-05 --to 2026-01-06" in broken.advice


def test_an_accepted_change_may_last_or_pass_and_loosens_no_other_check():
    baseline = Baseline([1000], [], {"volume_ratio": Baseline([300], [])})
    fired = {
        rows: [
            each.name
            for each in baseline.checks(partial(volume_checks, rows, bounds=Checks(), validated=None))
            if not each.passed
        ]
        for rows in (100, 300, 1000, 2000)
    }
    assert fired == {100: ["volume_ratio"], 300: [], 1000: [], 2000: ["volume_growth"]}
