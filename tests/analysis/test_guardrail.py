"""On generated results whose chance of a defect is 1 - score."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F

from relcascade.analysis.guardrail import recommend, sweep
from relcascade.tables.table import SLICE_SHARES
from relcascade.warehouse.frames import collect_dicts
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
    flattering = rows.assign(defect=rows["defect"] / 4)
    audited = (rng.random(len(rows)) < rows["score"]).astype(float)
    rankers = {
        "steady": rows,
        "drifting": rows.assign(defect=rows["defect"].where(rows["day"] == DAYS[0], 0.5)),
        "two lists": rows.assign(list_id=rows["position"] // 2, impressions=1.0 + 2 * (rows["position"] // 2)),
        "hopeless": rows.assign(defect=0.5),
        "flattered": flattering.assign(audit_grade=audited.where(rows["normalized_query"] < 300)),
    }
    return pd.concat([each.assign(ranker=name) for name, each in rankers.items()])


@pytest.fixture(scope="module")
def advice(compiling_spark, results):
    half = (F.col("normalized_query") % 2).cast("string")
    rows = frame_of(compiling_spark, results).withColumns(
        {"probabilities": F.array("defect", 1 - F.col("defect")), "slices": F.create_map(F.lit("half"), half)}
    )
    rows = rows.withColumn("slice_shares", F.lit(None).cast(SLICE_SHARES.type))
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
