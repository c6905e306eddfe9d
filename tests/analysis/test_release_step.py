import pandas as pd
import pytest

import relcascade
from relcascade.analysis.release_step import measure_step
from relcascade.analysis.report.trend import offsets_to
from relcascade.config.data import Template
from relcascade.tables.history import RELEASE_STEPS
from relcascade.tables.published import DAILY_NDCG, LABELS


def test_the_step_is_what_labelling_the_days_again_would_change(shop, next_release):
    steps = shop.table(RELEASE_STEPS, k=3).set_index(["metric", "ranker"]).sort_index()
    cascade = relcascade.Cascade.load(shop.folder / "releases" / next_release.name, cache=False)
    options = {"products": shop.folder / "products.parquet", "columns": {"impressions": "views"}, "k": 3}
    days = pd.read_parquet(shop.folder / "log.parquet").groupby("day")
    again = pd.concat(relcascade.measure(rows, cascade, **options).assign(day=day) for day, rows in days)
    published = shop.table(DAILY_NDCG, k=3, slice="all")
    for metric in ("ndcg", "expected_ndcg", "defect_rate"):
        before, after = (
            rows.groupby(["ranker", "day"])[metric].mean().unstack().mean(axis=1) for rows in (published, again)
        )
        assert steps.loc[metric, "before"].tolist() == pytest.approx(before.tolist(), abs=1e-6)
        assert steps.loc[metric, "after"].tolist() == pytest.approx(after.tolist(), abs=1e-4)
        assert (before - after).abs().min() > 1e-3
    assert set(shop.table(LABELS)["release"]) == set(steps["previous_release"]) == {shop.live.name}


def test_a_release_that_reads_other_text_gets_advice_in_place_of_a_step(shop, caplog):
    other = shop.live.model_copy(update={"name": "other", "template": Template(product="{title}, {brand}")})
    measure_step(shop.warehouse, other)
    assert "another template" in caplog.text
    assert shop.table(RELEASE_STEPS, release="other").empty


def test_steps_add_up_along_promotions_and_rollbacks():
    steps = [
        {"previous_release": old, "release": new, "before": 0.5, "after": 0.5 + step, "last_day": day}
        for day, (old, new, step) in enumerate(
            [("b", "a", 9), ("a", "b", 0.1), ("b", "c", 0.02), ("b", "d", -0.03), ("x", "y", 1)]
        )
    ]
    assert offsets_to("d", steps) == pytest.approx({"a": 0.07, "b": -0.03, "c": -0.05, "d": 0})
