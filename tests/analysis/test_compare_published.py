"""Comparisons of published days."""

import pandas as pd
import pytest

import relcascade
from relcascade.analysis.comparison.published import compare_published
from relcascade.analysis.features import judge_features
from relcascade.analysis.guardrail.advice import guardrail
from relcascade.errors import UserError
from relcascade.formats.sheets import read_sheet
from relcascade.tables import published
from relcascade.warehouse.period import Period
from tests.analysis.two_days import FIRST, RANKERS, SCRIPT, SECOND


def test_compare_pairs_rankers_and_dates(shop, period):
    rows = shop.table(published.QUERY_NDCG, k=3).pivot(index=["query", "day"], columns="ranker", values="ndcg")
    expected = (rows[RANKERS[1]] - rows[RANKERS[0]]).groupby("query").mean().dropna()
    found = (comparison := compare_published(period, RANKERS, None, 2)).figures
    assert (found["difference"]["queries"], found["losses"]) == (len(expected), (expected < -1e-9).sum())
    assert found["difference"]["mean"] == pytest.approx(expected.mean())
    assert found["worst_losses"][0]["difference"] == pytest.approx(expected.min())
    assert SCRIPT in str(comparison)
    found = (comparison := compare_published(period, ("plain", "plain"), 10, 1)).figures
    days = shop.table(published.DAILY_NDCG, k=10, ranker="plain", slice="all").set_index("day")["weighted_ndcg"]
    assert found["day_change"]["change"] == pytest.approx(days[SECOND] - days[FIRST])
    assert "mix of traffic" in str(comparison)


def test_a_days_log_gives_the_published_figures_without_spark(shop, period):
    rows = pd.read_parquet(shop.folder / "log.parquet").query("day == @SECOND")
    cascade = relcascade.Cascade.load(shop.folder / "releases", cache=False)
    options = {"products": shop.folder / "products.parquet", "columns": {"impressions": "views"}, "k": 3}
    ours = relcascade.measure(rows, cascade, **options).set_index(["ranker", "query"]).sort_index()
    for table in (published.QUERY_NDCG, published.ROOT_CAUSES):
        theirs = shop.table(table, day=SECOND, k=3).set_index(["ranker", "query"]).sort_index()
        shared = ours.columns.intersection(theirs.columns)
        pd.testing.assert_frame_equal(ours[shared], theirs[shared], atol=1e-5)
    from_files = relcascade.compare(*(rows[rows["ranker"] == name] for name in RANKERS), cascade, **options).figures
    from_days = compare_published(period.only(SECOND), RANKERS, 3, 5).figures
    assert list(from_files) == list(from_days)
    figures = (pd.json_normalize(each).select_dtypes("number") for each in (from_files, from_days))
    pd.testing.assert_frame_equal(*figures, atol=1e-5)


@pytest.mark.parametrize("rankers", [RANKERS, ("plain", "plain")], ids=["two rankers", "two dates"])
def test_a_sheet_of_published_days_graded_as_the_model_did_gives_the_models_difference(shop, period, rankers):
    comparison = compare_published(period, rankers, 3, 0)
    labels = shop.table(published.LABELS)[["query", "product_id", "grade"]].drop_duplicates()
    sheet = comparison.sheet(10_000).drop(columns="grade").merge(labels)
    corrected = compare_published(period, rankers, 3, 0, read_sheet(sheet, None)).figures["corrected_difference"]
    plain = comparison.figures["difference"]
    assert corrected["mean"] * corrected["queries"] == pytest.approx(plain["mean"] * plain["queries"])


def test_what_is_unknown_gets_a_list_of_what_exists(shop, period):
    mixed = Period(shop.warehouse, [period.published[0], period.published[1] | {"release": "other"}])
    for ask, message in {
        lambda: compare_published(period, ("plain", "plan"), None, 1): r"no ranker 'plan'.* are: \$b.*, plain",
        lambda: compare_published(period, RANKERS, 5, 1): r"one of \[3, 10\]",
        lambda: compare_published(mixed, RANKERS, None, 1): "different releases.*; other on 2026-01-02",
        lambda: judge_features(period, ["price"], None): "no feature 'price'. They have: score",
        lambda: guardrail(period.only(FIRST), "score", 0.1): "only 2026-01-01",
        lambda: Period.between(shop.warehouse, SECOND, FIRST): "These are: 2026-01-01 to 2026-01-02",
    }.items():
        with pytest.raises(UserError, match=message):
            ask()
