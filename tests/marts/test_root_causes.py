import math

import numpy as np
import pytest

from relcascade.marts.root_causes import root_cause_totals, root_causes
from relcascade.scale import Scale
from relcascade.warehouse.published import CAUSES
from tests.marts.days import GAINS, lists_of, random_day


def test_each_planted_fault_is_named_with_its_products(spark):
    shown = {("misordered", "q"): "bA", ("buried", "q"): "bcA", ("missed_retrieval", "q"): "bc", ("fine", "q"): "Ab"}
    shown |= {("poor", "poor"): "bc", ("junk", "junk"): "c", ("doubtful", "d"): "xy", ("gap", "q"): "?A"}
    shown |= {("maybe", "m"): "xy"}
    grades = {("q", "A"): 4, ("q", "b"): 1, ("q", "c"): 0, ("poor", "b"): 1, ("poor", "c"): 0, ("junk", "c"): 0}
    grades |= {("m", product): [0.4, 0.3, 0.3, 0, 0] for product in "xy"}
    grades |= {("d", "x"): [0, 0, 0, 0.6, 0.4], ("d", "y"): [0, 0, 0, 0.4, 0.6]}
    rows = {row["ranker"]: row for row in root_causes(lists_of(spark, shown, grades), 2, GAINS, Scale()).collect()}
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


def test_causes_are_never_negative_and_add_up_by_query_slice_and_product(spark):
    causes = root_causes(lists_of(spark, *random_day()), 5, GAINS, Scale()).localCheckpoint()
    rows, totals = causes.toPandas(), root_cause_totals(causes).toPandas()
    parts = rows[["misordered", "buried", "missed_retrieval"]]
    assert (parts >= 0).all(axis=None)
    np.testing.assert_allclose(parts.sum(axis=1), 1 - rows["ndcg"], atol=1e-12)
    lost = totals.set_index(["slice", "ranker", "slice_value"])["traffic_lost"]
    for name in ("all", "initial"):
        assert lost[name].sum() == pytest.approx(rows["traffic_lost"].sum())
    np.testing.assert_allclose(totals[list(CAUSES)].sum(axis=1), totals["traffic_lost"])
    by_product = rows.groupby(["ranker", "blamed_product_id"])["traffic_lost"].sum()
    assert lost["blamed_product_id"].to_dict() == pytest.approx(by_product.to_dict())
