import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

from relcascade.analysis.feature_blending import blend_feature
from relcascade.analysis.features import blended_lists, describe_features, feature_report, judge_features
from relcascade.metrics.intervals import estimate
from tests.analysis.two_days import RANKERS
from tests.metrics.days import frame_of, searched


def test_only_a_feature_that_adds_to_the_ranker_gains(spark):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"normalized_query": np.arange(300).repeat(8).astype(str), "locale": "", "impressions": 1.0})
    rows["soft_grade"] = rows["gain"] = grades = rng.integers(5, size=len(rows)).astype(float)
    by_query = rows["normalized_query"]
    rows["position"] = pd.Series(rng.normal(-grades, 2)).groupby(by_query).rank()
    rows["product_id"] = rows["position"].astype(str)
    rows["ideal_dcg"] = rows.groupby(by_query)["gain"].transform(
        lambda g: (np.sort(g)[:2:-1] / np.log2(range(2, 7))).sum()
    )
    telling = np.where(rng.random(len(rows)) < 0.9, rng.normal(grades, 1).round(), np.nan)
    values = {
        "telling": telling,
        "inverse": -telling,
        "noise": rng.random(len(rows)),
        "own": -rows["position"],
        "none": np.nan,
    }
    results = frame_of(spark, pd.concat([rows.assign(ranker=name, value=value) for name, value in values.items()]))
    lists = blended_lists(results.selectExpr("*", "CAST(NULL AS bigint) AS list_id"), 5, rows=200_000)
    found = {row["ranker"]: row for row in feature_report(lists.localCheckpoint()).collect()}
    gains = {name: estimate(*row["ndcg_gain"]) for name, row in found.items()}
    assert {name for name, gain in gains.items() if gain["low"] > 0} == {"telling", "inverse"}
    assert gains["inverse"] == pytest.approx(gains["telling"], abs=0.005)
    assert max(found["inverse"]["weights"]) < 0 < min(found["telling"]["weights"])
    assert all(estimate(*row["shuffled_gain"])["low"] <= 0 for row in found.values())
    assert (found["telling"]["coverage"], found["none"]["coverage"]) == (np.isfinite(telling).mean(), 0)
    lists = rows.assign(value=telling).dropna().groupby("normalized_query")
    expected = np.nanmean([spearmanr(each["value"], each["gain"]).statistic for _, each in lists])
    assert estimate(*found["telling"]["agreement"])["mean"] == pytest.approx(expected)


@pytest.mark.parametrize("tell_apart", [True, False])
def test_a_feature_wins_only_in_the_searches_that_it_would_change(tell_apart):
    results = searched([("a", "q", products) for products in ["10", "10", "01", ""]], tell_apart)
    grades = results["product_id"].cast("double")
    columns = {"value": grades, "soft_grade": grades, "gain": grades.fill_null(0), "ideal_dcg": [[1.0] * len(results)]}
    for name, column in columns.items():
        results = results.append_column(name, column)
    (won,) = blend_feature(results, 10)["blended"].to_pylist()
    assert (won[0], max(won)) == pytest.approx((0, (1 - 1 / np.log2(3)) / 4))


def test_a_feature_of_published_days_is_judged_for_each_ranker(period):
    found = judge_features(period, ["score"], None)
    assert [(row["ranker"], row["coverage"]) for row in found["features"]] == [(name, 1) for name in sorted(RANKERS)]
    assert "not shown" in describe_features(found)
