import math

import numpy as np
import pytest

from relcascade.config.running import Metrics
from relcascade.metrics.on_spark import measure_queries
from relcascade.metrics.per_day import root_cause_totals
from relcascade.scale import Scale
from relcascade.tables.published import CAUSES
from tests.metrics.days import fixed_lists, labels_of, measure, random_searches, searched


def by_ranker(results, grades):
    return measure(results, grades, k=(2,)).replace({np.nan: None}).set_index("ranker").to_dict("index")


def test_each_planted_fault_is_named_with_its_products():
    shown = {("misordered", "q"): "bA", ("buried", "q"): "bcA", ("missed_retrieval", "q"): "bc", ("fine", "q"): "Ab"}
    shown |= {("poor", "poor"): "bc", ("junk", "junk"): "c", ("doubtful", "d"): "xy", ("gap", "q"): "?A"}
    shown |= {("maybe", "m"): "xy"}
    grades = {("q", "A"): 4, ("q", "b"): 1, ("q", "c"): 0, ("poor", "b"): 1, ("poor", "c"): 0, ("junk", "c"): 0}
    grades |= {("m", product): [0.4, 0.3, 0.3, 0, 0] for product in "xy"}
    grades |= {("d", "x"): [0, 0, 0, 0.6, 0.4], ("d", "y"): [0, 0, 0, 0.4, 0.6]}
    rows = by_ranker(fixed_lists(shown), grades)
    for fault in ("misordered", "buried", "missed_retrieval"):
        row = rows[fault]
        assert (row["cause"], row["blamed_product_id"], row["better_product_id"]) == (fault, "b", "A")
        assert row[fault] == pytest.approx(1 - row["ndcg"]) == row["traffic_lost"]
        assert (row["better_decided_by"], row["blamed_text"], row["unsure"]) == ("stage of A", "text of b", False)
    assert (rows["fine"]["cause"], rows["fine"]["blamed_product_id"], rows["fine"]["better_product_id"]) == (None,) * 3
    assert rows["fine"]["nothing_better_seen"] == pytest.approx(14 / math.log2(3) / (15 + 15 / math.log2(3)))
    assert [(rows[name]["cause"], rows[name]["traffic_lost"]) for name in ("poor", "junk")] == [
        ("nothing_better_seen", 4),
        ("nothing_better_seen", 4),
    ]
    assert (rows["maybe"]["verdict_chance"], rows["maybe"]["unsure"]) == (pytest.approx(0.49), True)
    assert rows["doubtful"]["verdict_chance"] == pytest.approx(0.36)
    assert (rows["doubtful"]["unsure"], rows["gap"]["unsure"], rows["gap"]["verdict_chance"]) == (True, True, None)


def test_blame_follows_the_searches_and_an_empty_list_misses_its_products():
    searches = [("rare", "q", "Ab")] * 8 + [("rare", "q", "cA")] * 2 + [("rare", "q", "bA")]
    searches += [("repeat", "q", "AA"), ("empty", "q", ""), ("empty", "q", "Ab"), ("nothing", "n", "")]
    rows = by_ranker(searched(searches), {("q", "A"): 4, ("q", "b"): 1, ("q", "c"): 0})
    verdicts = {name: (row["cause"], row["blamed_product_id"], row["better_product_id"]) for name, row in rows.items()}
    assert verdicts == {
        "rare": ("misordered", "c", "A"),
        "repeat": ("missed_retrieval", "A", "b"),
        "empty": ("missed_retrieval", None, "A"),
        "nothing": ("nothing_better_seen", None, None),
    }
    assert [(rows[name]["traffic_lost"], rows[name]["unsure"]) for name in ("empty", "nothing")] == [(1, False)] * 2
    assert not rows["repeat"]["unsure"]


def test_causes_are_never_negative_and_add_up_by_query_slice_and_product(spark):
    searches, grades = random_searches()
    results, labels = map(spark.createDataFrame, (searched(searches), labels_of(grades)))
    causes = measure_queries(results, labels, Metrics(k=(5,)), Scale(), rows=200_000).localCheckpoint()
    rows, totals = causes.where("slice = 'all'").toPandas(), root_cause_totals(causes).toPandas()
    parts = rows[["misordered", "buried", "missed_retrieval"]]
    assert not (parts < 0).any(axis=None)
    np.testing.assert_allclose(parts.sum(axis=1, skipna=False), 1 - rows["ndcg"], atol=1e-12)
    lost = totals.set_index(["slice", "ranker", "slice_value"])["traffic_lost"]
    for name in ("all", "initial"):
        assert lost[name].sum() == pytest.approx(rows["traffic_lost"].sum())
    np.testing.assert_allclose(totals[list(CAUSES)].sum(axis=1), totals["traffic_lost"])
    by_product = rows.groupby(["ranker", "blamed_product_id"])["traffic_lost"].sum()
    assert lost["blamed_product_id"].to_dict() == pytest.approx(by_product.to_dict())
