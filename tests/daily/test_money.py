from datetime import date

import pytest

from relcascade.daily.attribution import routing_attribution
from relcascade.daily.backfill import describe_estimate
from relcascade.release import ReleasedStage

DAY = {"day": date(2026, 1, 1), "pairs": 10, "cache_hits": 0, "cost": 4.0, "model_seconds": 2.0}


@pytest.mark.parametrize(("price", "dollars"), [(0.25, [0.5, 0, 0]), (None, [None] * 3)])
def test_a_day_pays_for_the_inputs_that_it_scored_and_an_unpriced_release_is_not_free(spark, price, dollars):
    figures = {"seconds_per_pair": 1, "relative_cost": 1, "dollars_per_pair": price}
    stage = ReleasedStage(name="s", model_version="v", precision="float32", **figures)
    pairs = spark.sql("SELECT id AS input_key FROM range(3)")
    decisions = pairs.selectExpr(
        "*", "input_key = 0 AS cached", "'s' AS stage", "false AS truncated", "1d AS seconds", "'accepted' AS outcome"
    )
    assert [row["dollars"] for row in routing_attribution(pairs, decisions, [stage], {})] == dollars


def test_the_dry_run_adds_up_the_money_or_says_how_to_get_prices():
    priced = describe_estimate([DAY | {"dollars": 1000.25}] * 2, "name", None)
    assert priced.split("\n\n")[0].splitlines()[-1].split() == ["all", "20", "0", "8", "4", "2,000.50"]
    assert "calibrate --live-models" in describe_estimate([DAY], "name", None)
