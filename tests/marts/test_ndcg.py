import itertools
import math
import shutil

import ir_measures
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relcascade.config.data import Source
from relcascade.config.running import Metrics
from relcascade.exchange.trec import read_qrels
from relcascade.marts.dcg import grade_gains
from relcascade.marts.ndcg import daily_ndcg, query_ndcg, with_audit
from relcascade.warehouse.trec_run import read_trec_run
from tests.kit import public_data
from tests.marts.days import GAINS, home_depot, lists_of, random_day


def assert_as_ir_measures(spark, shown, grades, metrics):
    gains = grade_gains(metrics, 5)
    ours = (
        query_ndcg(lists_of(spark, shown, grades, gains, max(metrics.k)), metrics, gains)
        .drop("slices", "slice_shares")
        .toPandas()
    )
    qrels = {query: {} for _, query in shown}
    for (query, product), grade in grades.items():
        qrels[query][product] = int(gains[grade])
    for (ranker, k), rows in ours.groupby(["ranker", "k"]):
        run = {q: {p: -float(i) for i, p in enumerate(ps)} for (r, q), ps in shown.items() if r == ranker}
        theirs = {m.query_id: m.value for m in ir_measures.iter_calc([ir_measures.nDCG @ int(k)], qrels, run)}
        expected = [theirs.get(query, 0) for query in rows["query"]]
        np.testing.assert_allclose(rows["ndcg"].astype(float).fillna(0), expected, atol=1e-9)
    assert len(ours) == len(shown) * len(metrics.k)
    np.testing.assert_allclose(ours["expected_ndcg"].astype(float), ours["ndcg"].astype(float), atol=1e-9)


@settings(max_examples=4)
@given(
    st.integers(0, 999), st.sets(st.integers(1, 30), min_size=1, max_size=3), st.sampled_from(["exponential", "linear"])
)
def test_ndcg_equals_ir_measures(spark, seed, cut_offs, gain):
    assert_as_ir_measures(spark, *random_day(seed), Metrics(k=tuple(cut_offs), gain=gain))


def test_ndcg_equals_ir_measures_on_all_of_wands(spark):
    rows = pd.read_parquet(public_data("wands/labels.parquet")).astype(str).sample(frac=1, random_state=0)
    assert len(rows) == 233_448
    rows = rows.drop_duplicates(["query_id", "product_id"])
    shown = {("shuffled", query): list(products) for query, products in rows.groupby("query_id")["product_id"]}
    grades = rows.set_index(["query_id", "product_id"])["label"].map({"Irrelevant": 0, "Partial": 1, "Exact": 2})
    assert_as_ir_measures(spark, shown, grades.to_dict(), Metrics(k=(5, 10)))


def test_linear_ndcg_equals_the_output_of_trec_eval(spark, tmp_path):
    folder, topics = public_data("trec_eval"), tmp_path / "run.topics"
    topics.write_text("301\t301\n302\t302\n303\t303\n")
    source = Source(path=shutil.copy(folder / "results.test", str(tmp_path / "run")), options={"day": "2026-01-01"})
    run = read_trec_run(spark, source).toPandas().sort_values("position")
    qrels = read_qrels(folder / "qrels.rel_level", topics, None)
    grades = {(row.query, row.product_id): max(int(row.grade), 0) for row in qrels.itertuples()}
    shown = {("run", query): list(products) for query, products in run.groupby("query")["product_id"]}
    metrics = Metrics(k=(5, 10, 100), gain="linear")
    gains = grade_gains(metrics, 5)
    ours = query_ndcg(lists_of(spark, shown, grades, gains, 100), metrics, gains).collect()
    theirs = {tuple(line.split()[:2]): line.split()[2] for line in (folder / "out.test.aql").read_text().splitlines()}
    assert len(ours) == 9
    assert [f"{row['ndcg']:.4f}" for row in ours] == [theirs[f"ndcg_cut_{row['k']}", row["query"]] for row in ours]


def test_cases_worked_out_on_paper(spark):
    shown = {("a", "short"): "1", ("b", "short"): "12345", ("a", "junk"): "12", ("a", "gap"): "x1", ("a", "none"): "x"}
    grades = {("short", p): 4 for p in "12345"} | {("junk", "1"): 0, ("junk", "2"): 0, ("gap", "1"): 2}
    by_query = query_ndcg(lists_of(spark, shown, grades), Metrics(), GAINS)
    rows = {row["query"]: row for row in by_query.where("ranker = 'a'").collect()}
    assert rows["short"]["ndcg"] == pytest.approx(0.34, abs=0.005)
    assert (rows["junk"]["ndcg"], rows["junk"]["expected_ndcg"], rows["junk"]["defect_rate"]) == (None, None, 1)
    assert (rows["gap"]["ndcg"], rows["gap"]["judged_share"]) == pytest.approx((1 / math.log2(3), 0.5))
    assert (rows["none"]["ndcg"], rows["none"]["judged_share"], rows["none"]["scaled_dcg"]) == (None, 0, 0)
    days = {row["slice_value"]: row for row in daily_ndcg(with_audit(by_query, None)).where("ranker = 'a'").collect()}
    short, gap = rows["short"]["ndcg"], rows["gap"]["ndcg"]
    assert (days["all"]["queries"], days["all"]["null_queries"]) == (4, 2)
    assert days["all"]["ndcg"] == pytest.approx((short + gap) / 2)
    assert days["all"]["weighted_ndcg"] == pytest.approx((5 * short + 3 * gap) / 8)
    assert days["g"]["ndcg"] == pytest.approx(gap)


def test_expected_ndcg_equals_a_sum_over_every_possible_grading(spark):
    chances = np.random.default_rng(0).dirichlet(np.ones(5), 4)
    lists = lists_of(spark, {("a", "q"): "0123"}, {("q", str(p)): chance for p, chance in enumerate(chances)})
    served = ideal = 0
    for grades in itertools.product(range(5), repeat=4):
        chance, gains = chances[range(4), grades].prod(), np.take(GAINS, grades)
        served += chance * (gains[:3] / np.log2([2, 3, 4])).sum()
        ideal += chance * (np.sort(gains)[::-1][:3] / np.log2([2, 3, 4])).sum()
    assert query_ndcg(lists, Metrics(k=(3,)), GAINS).first()["expected_ndcg"] == pytest.approx(served / ideal)


def test_human_grades_give_the_known_values_of_the_home_depot_log_and_expected_ndcg_is_near(spark):
    by_query = home_depot(spark, "2026-12-01")
    assert by_query.groupby("ranker")["human_ndcg"].agg(["size", "count"]).to_numpy().tolist() == [[567, 555]] * 2
    means = by_query.groupby("ranker")[["human_ndcg", "ndcg", "expected_ndcg"]].mean()
    assert means["human_ndcg"].to_dict() == pytest.approx({"words": 0.830457, "trigrams": 0.844772}, abs=5e-7)
    assert (means["ndcg"] > means["human_ndcg"] + 0.08).all()
    np.testing.assert_allclose(means["expected_ndcg"], means["human_ndcg"], atol=0.01)
