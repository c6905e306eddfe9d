import numpy as np
import pandas as pd
import pytest

from relcascade.metrics.audit import corrected_ndcg
from tests.metrics.days import frame_of, home_depot


def corrected(spark, queries, audits):
    """One row for each array of audited places."""
    audited = np.zeros((len(audits), len(queries)), bool)
    np.put_along_axis(audited, np.array(audits), True, axis=1)
    rows = {
        "trial": np.arange(len(audits)).repeat(len(queries)),
        "audited": audited.ravel(),
        "expected_ndcg": np.tile(queries["expected_ndcg"], len(audits)),
        "human_ndcg": np.where(audited, queries["human_ndcg"], np.nan).ravel(),
    }
    return frame_of(spark, rows).groupBy("trial").agg(*corrected_ndcg()).orderBy("trial").toPandas()


@pytest.mark.parametrize("day", ["2026-12-01", None], ids=["one day", "all queries"])
@pytest.mark.parametrize("ranker", ["words", "trigrams"])
def test_audits_of_100_queries_cover_the_human_figure_more_narrowly_than_alone(compiling_spark, ranker, day):
    queries = home_depot(day).query("ranker == @ranker").sort_values("query")
    rng = np.random.default_rng(0)
    audits = [rng.choice(len(queries), 100, replace=False) for _ in range(500)]
    found, human = corrected(compiling_spark, queries, audits), queries["human_ndcg"]
    covered = ((found["corrected_low"] <= human.mean()) & (human.mean() <= found["corrected_high"])).mean()
    width, alone = (
        (found["corrected_high"] - found["corrected_low"]).mean(),
        2 * 1.96 * np.mean([human.iloc[a].sem() for a in audits]),
    )
    print(f"{ranker}, {day}: covered {covered:.3f}, width {width:.4f}, alone {alone:.4f}")
    assert covered >= 0.93
    assert width < alone


def generated(count):
    rng = np.random.default_rng(0)
    expected = rng.uniform(0.5, 0.8, count)
    return pd.DataFrame({"expected_ndcg": expected, "human_ndcg": 0.7 * expected + rng.normal(0.1, 0.04, count)})


def test_it_agrees_with_ppi_python(spark):
    from ppi_py import ppi_mean_ci

    queries = generated(50_000)
    audit, rest = queries[:400], queries[400:]
    human, predicted = audit["human_ndcg"].to_numpy(), audit["expected_ndcg"].to_numpy()
    weight = np.polyfit(predicted, human, 1)[0] * len(rest) / len(queries)
    theirs = ppi_mean_ci(human, predicted, rest["expected_ndcg"].to_numpy(), alpha=0.05, lam=weight)
    ours = corrected(spark, queries, [range(400)])
    np.testing.assert_allclose(ours[["corrected_low", "corrected_high"]].iloc[0], np.ravel(theirs), atol=1e-4)


def test_a_small_audit_gives_no_figure_and_a_whole_one_the_exact_figure(spark):
    queries = generated(40)
    assert corrected(spark, queries, [range(29)]).drop(columns="trial").isna().all(axis=None)
    whole = corrected(spark, queries, [range(40)]).drop(columns="trial")
    np.testing.assert_allclose(whole, queries["human_ndcg"].mean(), atol=1e-8)


def test_queries_that_found_nothing_do_not_move_the_figure(spark):
    queries = generated(200)
    with_empty = queries.reindex(range(300))
    pd.testing.assert_frame_equal(*(corrected(spark, each, [range(50)]) for each in (queries, with_empty)))
