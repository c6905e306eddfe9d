import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F

from relcascade.analysis.compare import OTHER_METRICS, paired_queries, split_change, verdict
from relcascade.metrics.aggregates import estimate
from tests.metrics.days import frame_of, home_depot


def rows_of(spark, rows, **columns):
    defaults = {"locale": "", "day": 1, "ideal_dcg": 1.0, "impressions": 1.0, "ranker": "a"}
    defaults |= dict.fromkeys(OTHER_METRICS, 0.0)
    rows = pd.DataFrame(rows).assign(**columns)
    rows = rows.assign(**{name: value for name, value in defaults.items() if name not in rows})
    return frame_of(spark, rows.assign(normalized_query=rows["query"]))


def test_trigrams_beat_words(spark):
    rows = rows_of(spark, home_depot()[["ranker", "query", "dcg", "ideal_dcg"]])
    paired = paired_queries(rows.where("ranker = 'words'"), rows.where("ranker = 'trigrams'"), same_days=True)
    assert estimate(*paired.agg(*verdict()).first()["difference"])["low"] > 0


def test_equal_rankers_give_a_winner_at_most_one_time_in_twenty_though_queries_recur(compiling_spark):
    trials, queries, rng = 2000, 60, np.random.default_rng(0)
    base = pd.DataFrame({"locale": np.arange(trials).repeat(queries), "query": np.tile(np.arange(queries), trials)})
    repeats = np.tile([5] * 10 + [1] * 50, trials)

    def side():
        noise = rng.exponential(0.1, len(base)) * (rng.random(len(base)) < 0.5)
        rows = base.assign(dcg=1 - noise).loc[base.index.repeat(repeats)]
        return rows_of(compiling_spark, rows, day=rows.groupby(level=0).cumcount())

    found = paired_queries(side(), side(), same_days=True).groupBy("locale").agg(*verdict()).collect()
    intervals = [estimate(*row["difference"]) for row in found]
    assert {each["queries"] for each in intervals} == {queries}
    assert 0.02 < np.mean([each["low"] > 0 or each["high"] < 0 for each in intervals]) <= 0.05


def test_queries_that_only_one_side_has_are_counted_with_their_traffic(spark):
    first = rows_of(spark, {"query": ["both", "x", "y"], "dcg": 1.0, "mrr": [1.0, 0, 0], "impressions": [5.0, 2, 3]})
    second = rows_of(spark, {"query": ["both"], "dcg": 0.5, "mrr": 0.5})
    found = paired_queries(first, second, same_days=True).agg(*verdict()).first().asDict(recursive=True)
    assert found["only_first"] == {"queries": 2, "impressions": 5, "traffic_share": 0.5}
    assert found["only_second"] == {"queries": 0, "impressions": 0, "traffic_share": 0}
    assert (found["mrr"], found["first"], found["losses"]) == ({"first": 1, "second": 0.5}, 1, 1)


def test_a_query_that_one_side_lacks_on_one_day_is_counted_with_that_days_traffic(spark):
    rows = pd.DataFrame({"query": ["x", "x", "y", "y"], "day": [1, 2, 1, 2], "dcg": 1.0})
    found = paired_queries(rows_of(spark, rows), rows_of(spark, rows[:3]), same_days=True).agg(*verdict()).first()
    assert found["only_first"].asDict() == {"queries": 1, "impressions": 1, "traffic_share": 0.25}


def test_across_dates_losing_the_best_product_is_a_loss(spark):
    before, after = (rows_of(spark, {"query": ["q"], "dcg": dcg, "ideal_dcg": dcg, "day": dcg}) for dcg in (10.0, 4.0))
    assert paired_queries(before, after, same_days=False).first()["difference"] == pytest.approx(-0.6)


def test_a_change_is_split_into_common_queries_traffic_mix_and_what_ndcg_hides(spark):
    def day(rows):
        rows = pd.DataFrame(rows, columns=["ranker", "query", "dcg", "ideal_dcg", "impressions"]).astype({"dcg": float})
        return rows_of(spark, rows, ndcg=rows["dcg"] / rows["ideal_dcg"])

    before = [(ranker, *row) for ranker in ("worse", "mix", "broken") for row in [("x", 10, 10, 3), ("y", 6, 10, 1)]]
    after = [("worse", "x", 8, 10, 30), ("worse", "y", 6, 10, 10), ("mix", "x", 10, 10, 1), ("mix", "new", 2, 10, 1)]
    after += [("broken", "x", 0, 0, 3), ("broken", "y", 6, 10, 1)]
    split = split_change(day(before), day(after)).orderBy(F.desc("ranker")).drop("ranker").collect()
    np.testing.assert_allclose(split, [[-0.15, -0.15, 0, 0], [-0.3, 0, -0.3, 0], [-0.3, -0.75, 0, 0.45]], atol=1e-12)
