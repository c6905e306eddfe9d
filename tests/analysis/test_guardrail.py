"""On generated results whose chance of a defect is 1 - score, and then on published days."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from pyspark.sql import functions as F

from relcascade.analysis.guardrail.advice import guardrail, recommend
from relcascade.analysis.guardrail.picture import draw_costs
from relcascade.analysis.guardrail.sweep import sweep
from relcascade.analysis.guardrail.wording import describe_guardrail
from relcascade.tables.published import DEFECTS, LABELS
from relcascade.tables.table import SLICE_SHARES
from relcascade.warehouse.frames import collect_dicts
from tests.analysis.two_days import RANKERS
from tests.metrics.days import frame_of

DAYS = date(2026, 1, 1), date(2026, 1, 2)


@pytest.fixture(scope="module")
def results():
    rng = np.random.default_rng(0)
    keys = pd.MultiIndex.from_product([DAYS, range(600), range(4)], names=["day", "normalized_query", "position"])
    rows = keys.to_frame(index=False)
    rows = rows.assign(score=rng.random(len(rows)), impressions=1.0 + rows["normalized_query"] % 3, locale="")
    rows["list_id"], rows["product_id"] = 0, rows["position"]
    rows["defect"], rows["audit_grade"] = 1 - rows["score"], np.nan
    rows["revenue"] = rng.exponential(size=len(rows))
    found_nothing = rows[rows["position"] == 0].assign(position=np.nan, defect=np.nan, revenue=np.nan)
    flattering = rows.assign(defect=rows["defect"] / 4)
    audited = (rng.random(len(rows)) < rows["score"]).astype(float)
    rankers = {
        "steady": rows,
        "drifting": rows.assign(defect=rows["defect"].where(rows["day"] == DAYS[0], 0.5)),
        "two lists": rows.assign(list_id=rows["position"] // 2, impressions=1.0 + 2 * (rows["position"] // 2)),
        "rotating": pd.concat([rows.assign(position=rows["position"] // 2), found_nothing]),
        "hopeless": rows.assign(defect=0.5),
        "flattered": flattering.assign(audit_grade=audited.where(rows["normalized_query"] < 300)),
    }
    return pd.concat([each.assign(ranker=name) for name, each in rankers.items()])


@pytest.fixture(scope="module")
def advice(compiling_spark, results):
    half = (F.col("normalized_query") % 2).cast("string")
    unsplit = {"slice_shares": F.lit(None).cast(SLICE_SHARES.type), "slice_revenue": F.lit(None).cast("array<double>")}
    rows = frame_of(compiling_spark, results).withColumns({"slices": F.create_map(F.lit("half"), half), **unsplit})
    swept = pd.DataFrame(collect_dicts(sweep(rows, DAYS[1], 0)))
    return {key: recommend(rows.to_dict("records"), 0.2) for key, rows in swept.groupby(["ranker", "slice_value"])}


def test_the_loosest_safe_cutoff_is_recommended_with_what_it_costs(advice, results):
    found, rows = advice["steady", "all"], results[results["ranker"] == "steady"]
    step = found["recommended"]
    assert (found["verdict"], found["corrected"]) == ("confirmed", False)
    assert 0.6 < step["cutoff"] < 0.72  # The true rate is 0.2 at 0.6.
    looser = found["sweep"][found["sweep"].index(step) - 1]
    assert max(looser["earlier_upper_bound"], looser["later_upper_bound"]) > 0.2
    kept, defects = rows["score"] >= step["cutoff"], rows["impressions"] * rows["defect"]
    good = rows["impressions"] - defects
    assert step["defects_kept"] == pytest.approx(defects[kept].sum() / defects.sum())
    assert step["good_impressions_lost"] == pytest.approx(good[~kept].sum() / good.sum())
    assert step["queries_emptied"] == pytest.approx(
        1 - kept.groupby([rows["day"], rows["normalized_query"]]).any().mean()
    )
    assert advice["steady", "1"]["recommended"]["cutoff"] >= step["cutoff"]


def test_a_query_with_several_lists_is_emptied_for_the_searches_that_lose_all(advice, results):
    step, rows = advice["two lists", "all"]["recommended"], results[results["ranker"] == "two lists"]
    lists = rows.groupby(["day", "normalized_query", "list_id"])[["score", "impressions"]].max()
    assert step["queries_emptied"] == pytest.approx(
        np.average(lists["score"] < step["cutoff"], weights=lists["impressions"])
    )


def test_revenue_and_fill_rate_are_those_of_the_results_that_are_kept(advice, results):
    rows = results[results["ranker"] == "rotating"]  # Two products share each place, and a third of searches are empty.
    shown, (everything, *steps) = rows.dropna(subset="position"), advice["rotating", "all"]["sweep"]
    assert (everything["revenue_lost"], everything["fill_rate"]) == (0, pytest.approx(2 / 3))
    for step in steps:
        kept = shown[shown["score"] >= step["cutoff"]]
        assert step["revenue_lost"] == pytest.approx(1 - kept["revenue"].sum() / shown["revenue"].sum())
        at_places = kept.groupby(["day", "normalized_query", "position"])["impressions"].sum()
        filled = at_places.groupby(["day", "normalized_query"]).max().sum()
        assert step["fill_rate"] == pytest.approx(filled / (shown["impressions"].sum() * 3 / 4))


def test_no_cutoff_is_recommended_unless_both_periods_meet_the_target(advice):
    found = [advice[ranker, "all"] for ranker in ("drifting", "hopeless")]
    assert [(each["verdict"], each["recommended"]) for each in found] == [
        ("not_confirmed", None),
        ("none_meets_target", None),
    ]


def test_an_audit_corrects_labels_that_flatter(advice):
    found = advice["flattered", "all"]
    assert (found["corrected"], found["audited_queries"]) == (True, 300)
    assert found["sweep"][0]["earlier_defect_rate"] == pytest.approx(0.5, abs=0.03)
    assert found["recommended"]["cutoff"] > 0.6


def test_on_published_days_it_counts_the_logs_revenue_and_draws_it(shop, period, tmp_path):
    found, log = guardrail(period, "SCORE", 0.9), pd.read_parquet(shop.folder / "log.parquet").dropna(subset="query")
    assert {group["recommended"]["cutoff"] for group in found["groups"]} == {None}
    for group in found["groups"]:
        own = log[log["ranker"] == group["ranker"]]
        own = own if group["slice"] == "all" else own[own[group["slice"]] == group["slice_value"]]
        assert group["revenue"] == pytest.approx(own["spend"].sum())
    step = next(group for group in found["groups"] if group["ranker"] == RANKERS[1])["sweep"][10]
    own = log[log["ranker"] == RANKERS[1]]
    assert step["revenue_lost"] == pytest.approx(own["spend"][own["score"] < step["cutoff"]].sum() / own["spend"].sum())
    assert "revenue lost" in describe_guardrail(found)
    assert "fitted on 2026-01-01 and confirmed on 2026-01-02" in describe_guardrail(found)
    draw_costs(found, tmp_path / "costs.png")
    assert imread(tmp_path / "costs.png").std() > 0


def test_defects_count_under_each_results_own_advertiser(shop):
    labels, log = shop.table(LABELS), pd.read_parquet(shop.folder / "log.parquet")
    rows = log.merge(labels.assign(defect=labels["probabilities"].str[0]), on=["day", "query", "product_id"])
    rows = rows.assign(defect_impressions=rows["views"] * rows["defect"], defect_revenue=rows["spend"] * rows["defect"])
    rows = rows.rename(columns={"views": "impressions", "spend": "revenue", "advertiser": "slice_value"})
    key, sums = ["day", "ranker", "slice_value"], ["impressions", "defect_impressions", "revenue", "defect_revenue"]
    ours = shop.table(DEFECTS, slice="advertiser").set_index(key).sort_index()
    pd.testing.assert_frame_equal(ours[sums], rows.groupby(key)[sums].sum().astype(float), atol=1e-4)
    np.testing.assert_allclose(ours["defect_rate"], ours["defect_impressions"] / ours["impressions"])
