import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F

from relcascade.marts.comparison import paired_queries, split_change, verdict
from relcascade.marts.sums import estimate
from tests.marts.days import frame_of, home_depot


def rows_of(spark, rows, **columns):
    defaults = {"locale": "", "day": 1, "ideal_dcg": 1.0, "impressions": 1.0, "ranker": "a"}
    rows = pd.DataFrame(rows).assign(**columns)
    rows = rows.assign(**{name: value for name, value in defaults.items() if name not in rows})
    return frame_of(spark, rows.assign(normalized_query=rows["query"]))


def test_trigrams_beat_words(spark):
    rows = rows_of(spark, home_depot(spark))
    paired = paired_queries(rows.where("ranker = 'words'"), rows.where("ranker = 'trigrams'"), same_days=True)
    assert estimate(*paired.agg(*verdict()).first()["difference"])["low"] > 0


def test_equal_rankers_give_a_winner_at_most_one_time_in_twenty_though_queries_recur(spark):
    trials, queries, rng = 2000, 60, np.random.default_rng(0)
    base = pd.DataFrame({"locale": np.arange(trials).repeat(queries), "query": np.tile(np.arange(queries), trials)})
    repeats = np.tile([5] * 10 + [1] * 50, trials)

    def side():
        noise = rng.exponential(0.1, len(base)) * (rng.random(len(base)) < 0.5)
        rows = base.assign(dcg=1 - noise).loc[base.index.repeat(repeats)]
        return rows_of(spark, rows, day=rows.groupby(level=0).cumcount())

    found = paired_queries(side(), side(), same_days=True).groupBy("locale").agg(*verdict()).collect()
    intervals = [estimate(*row["difference"]) for row in found]
    assert {each["queries"] for each in intervals} == {queries}
    assert 0.02 < np.mean([each["low"] > 0 or each["high"] < 0 for each in intervals]) <= 0.05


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
