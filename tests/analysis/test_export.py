"""Exports of published days."""

import ir_measures
import numpy as np
import pandas as pd
import pytest

from relcascade.analysis import export
from relcascade.analysis.query_set import draw_queries
from relcascade.config.data import Source
from relcascade.judgments.imports import undo_import
from relcascade.judgments.sheets import RatingPurpose
from relcascade.sources.trec_run import read_trec_run
from relcascade.tables import published
from relcascade.tables.history import HUMAN_LABELS
from tests.analysis.two_days import QUERIES, SECOND, TITLES


def test_a_query_set_stands_for_all_the_traffic(shop, period):
    traffic = shop.table(published.QUERY_NDCG, k=3).groupby("query")["impressions"].sum()
    assert draw_queries(period, 1000, 0).set_index("query")["impressions"].to_dict() == traffic.to_dict()
    draws = [draw_queries(period, 20, seed) for seed in range(20)]
    assert {len(draw) for draw in draws} == {20}
    assert np.mean([draw["impressions"].sum() for draw in draws]) == pytest.approx(traffic.sum(), rel=0.1)
    assert np.mean([draw["searches"].mean() for draw in draws]) > traffic.mean()


def test_exports_feed_ir_measures_and_lightgbm(shop, period, tmp_path):
    import lightgbm

    export.export_labels(period, "qrels", tmp_path / "a.qrels", None, None)
    export.export_run(period.only(SECOND), "plain", tmp_path / "a.run")
    qrels, run = (
        list(ir_measures.read_trec_qrels(str(tmp_path / "a.qrels"))),
        ir_measures.read_trec_run(str(tmp_path / "a.run")),
    )
    measure = ir_measures.nDCG(gains={grade: 2**grade - 1 for grade in range(5)}) @ 3
    topics = dict(line.split("\t") for line in (tmp_path / "a.qrels.topics").read_text().splitlines())
    theirs = {topics[each.query_id]: each.value for each in ir_measures.iter_calc([measure], qrels, run)}
    ours = shop.table(published.QUERY_NDCG, day=SECOND, ranker="plain", k=3).fillna(0)
    assert len(qrels) == len(QUERIES) * len(TITLES)
    assert dict(draw_queries(period, 1000, 0)[["query_id", "query"]].to_numpy()) == topics
    np.testing.assert_allclose(ours["query"].map(theirs), ours["ndcg"])
    back = read_trec_run(shop.warehouse.spark, Source(path=str(tmp_path / "a.run"), options={"day": "2026-01-02"}))
    shown = {row[1:5] for row in shop.log if row[:2] == (SECOND, "plain")}
    assert set(back.select("ranker", "query", "product_id", "position").collect()) == shown
    export.export_labels(period, "parquet", tmp_path / "a.parquet", None, None)
    rows = pd.read_parquet(tmp_path / "a.parquet")
    assert len(rows) == len(qrels)
    assert rows["grade_name"].tolist() == [shop.settings.scale.names[grade] for grade in rows["grade"]]
    assert rows["query_id"].is_monotonic_increasing
    assert rows["hard_negative"].tolist() == ((rows["grade"] < 2) & (rows["best_position"] <= 3)).tolist()
    np.testing.assert_allclose(rows["soft_grade"], np.stack(rows["probabilities"]) @ range(5), atol=1e-5)
    features, groups = rows[["feature_score", "soft_grade"]], rows.groupby("query_id", sort=False).size()
    ranker = lightgbm.LGBMRanker(n_estimators=5, min_child_samples=2, n_jobs=1, verbose=-1)
    ranker.fit(features, rows["grade"], sample_weight=rows["weight"], group=groups)
    assert len(set(ranker.predict(features))) > 1


@pytest.mark.parametrize(
    ("format", "name", "layout"),
    [
        ("qrels", "a.qrels", None),
        ("quepid-case", "a.csv", "quepid"),
        ("quepid-book", "b.csv", "quepid"),
        ("quepid-book", "b.json", None),
        ("opensearch", "a.json", None),
    ],
)
def test_each_format_comes_back_as_it_went_out_with_titles_from_the_catalogue(
    shop, period, tmp_path, format, name, layout
):
    export.export_labels(period, format, tmp_path / name, None, None)
    assert shop.load(tmp_path / name, layout=layout, purpose=RatingPurpose("override"), reviewed=True, same_scale=True)
    back, out = shop.table(HUMAN_LABELS), shop.table(published.LABELS)
    undo_import(shop.warehouse, name)
    columns = ["query", "product_id", "grade"]
    assert set(back[columns].itertuples(index=False)) == set(out[columns].itertuples(index=False))
    assert [dict(text)["title"] for text in back["text"]] == back["product_id"].map(TITLES).tolist()
