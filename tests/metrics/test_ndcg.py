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
from relcascade.formats.trec import read_qrels
from relcascade.metrics.dcg import grade_gains
from relcascade.metrics.on_spark import measure_queries
from relcascade.metrics.per_day import daily_ndcg, with_audit
from relcascade.scale import Scale
from relcascade.sources.trec_run import read_trec_run
from tests.brute_force import FIGURES, mean_over_searches
from tests.kit import public_data
from tests.metrics.days import (
    GAINS,
    fixed_lists,
    home_depot,
    labels_of,
    measure,
    random_day,
    random_searches,
    results_of,
    searched,
)


def assert_as_ir_measures(shown, grades, **metrics):
    ours, gains = measure(fixed_lists(shown), grades, **metrics), grade_gains(Metrics(**metrics), 5)
    relevant = int(gains[metrics.get("relevant_grade") or 3])
    qrels = {query: {} for _, query in shown}
    for (query, product), grade in grades.items():
        qrels[query][product] = int(gains[grade])
    for (ranker, k), rows in ours.groupby(["ranker", "k"]):
        run = {q: {p: -float(i) for i, p in enumerate(ps)} for (r, q), ps in shown.items() if r == ranker}
        theirs = {
            "ndcg": ir_measures.nDCG,
            "mrr": ir_measures.RR(rel=relevant),
            "precision": ir_measures.P(rel=relevant),
        }
        for name, their_measure in theirs.items():
            values = {m.query_id: m.value for m in ir_measures.iter_calc([their_measure @ int(k)], qrels, run)}
            np.testing.assert_allclose(rows[name].fillna(0), [values.get(q, 0) for q in rows["query"]], atol=1e-9)
    assert len(ours) == len(shown) * len(metrics["k"])
    np.testing.assert_allclose(ours["expected_ndcg"], ours["ndcg"], atol=1e-9)


@settings(max_examples=10)
@given(
    st.integers(0, 999),
    st.sets(st.integers(1, 30), min_size=1, max_size=3),
    st.sampled_from(["exponential", "linear"]),
    st.sampled_from([None, 1, 4]),
)
def test_ndcg_mrr_and_precision_equal_ir_measures(seed, cut_offs, gain, relevant):
    assert_as_ir_measures(*random_day(seed), k=tuple(cut_offs), gain=gain, relevant_grade=relevant)


def test_they_equal_ir_measures_on_all_of_wands():
    rows = pd.read_parquet(public_data("wands/labels.parquet")).astype(str).sample(frac=1, random_state=0)
    assert len(rows) == 233_448
    rows = rows.drop_duplicates(["query_id", "product_id"])
    shown = {("shuffled", query): list(products) for query, products in rows.groupby("query_id")["product_id"]}
    grades = rows.set_index(["query_id", "product_id"])["label"].map({"Irrelevant": 0, "Partial": 1, "Exact": 2})
    assert_as_ir_measures(shown, grades.to_dict(), k=(5, 10), relevant_grade=2)


@settings(max_examples=25)
@given(st.integers(0, 999), st.integers(1, 15))
def test_each_figure_is_the_mean_over_searches(seed, k):
    searches, grades = random_searches(seed)
    ours = measure(searched(searches), grades, k=(k,)).set_index(["ranker", "query"]).sort_index()
    pd.testing.assert_frame_equal(ours[FIGURES], mean_over_searches(searches, grades, k), atol=1e-9)
    assert ours["impressions"].sum() == len(searches)


@settings(max_examples=10)
@given(st.integers(0, 999), st.integers(1, 10))
def test_without_search_ids_the_sums_are_exact_for_lists_of_one_length_and_mrr_is_near(seed, k):
    searches, grades = random_searches(seed, repeats=False)
    searches = [(ranker, query, products[:8]) for ranker, query, products in searches if len(products) not in (1, 4)]
    ours = measure(searched(searches, tell_apart=False), grades, k=(k,)).set_index(["ranker", "query"]).sort_index()
    expected, sums = mean_over_searches(searches, grades, k), ["ndcg", "precision", "zero_result_rate"]
    pd.testing.assert_frame_equal(ours[sums], expected[sums], atol=1e-9)
    assert (ours["mrr"] - expected["mrr"]).abs().mean() < 0.02
    np.testing.assert_allclose(ours[FIGURES[-3:]].sum(axis=1, skipna=False), 1 - ours["ndcg"], atol=1e-8)


def test_without_search_ids_a_position_is_shared_by_impressions_and_a_repeat_earns_nothing():
    rows = [("a", "desk", None, place, f"good{place}", 10_000) for place in range(1, 11)]
    rows += [("a", "desk", None, 1, f"bad{number}", 1) for number in range(10)]
    rows += [
        ("a", "lamp", None, place, product, 5) for place, product in enumerate(["good", "bad1", "bad2", "good"], 1)
    ]
    rows += [("a", "swap", None, place, product, 1) for place in (1, 2) for product in ("good", "bad")]
    rows += [("a", "both", None, place, product, 0) for place in (1, 2) for product in ("good1", "good2")]
    ours = measure(results_of(rows), {(row[1], row[4]): 4 * ("good" in row[4]) for row in rows}).set_index("query")
    expected = {"desk": 0.99978, "lamp": 1, "swap": 0.81546, "both": 1}
    assert ours["ndcg"].to_dict() == pytest.approx(expected, abs=5e-6)
    assert ours["mrr"][["lamp", "swap", "both"]].tolist() == [1, 0.75, 1]
    assert ours["precision"]["lamp"] == 0.1


def test_the_defect_rate_comes_from_the_probabilities():
    grades = {("q", "1"): [0.3, 0.1, 0, 0, 0.6], ("q", "2"): [0.1, 0.5, 0.4, 0, 0]}
    results = searched([("a", "q", "12"), ("a", "q", "1x"), ("a", "q", "")])
    rates = [measure(results, grades, defect_grade=grade)["defect_rate"].item() for grade in (0, 1)]
    assert rates == pytest.approx([(0.2 + 0.3) / 2, (0.5 + 0.4) / 2])


def test_linear_ndcg_equals_the_output_of_trec_eval(spark, tmp_path):
    folder, topics = public_data("trec_eval"), tmp_path / "run.topics"
    topics.write_text("301\t301\n302\t302\n303\t303\n")
    source = Source(path=shutil.copy(folder / "results.test", str(tmp_path / "run")), options={"day": "2026-01-01"})
    run = read_trec_run(spark, source).toPandas().sort_values("position")
    qrels = read_qrels(folder / "qrels.rel_level", topics, None)
    grades = {(row.query, row.product_id): max(int(row.grade), 0) for row in qrels.itertuples()}
    shown = {("run", query): list(products) for query, products in run.groupby("query")["product_id"]}
    ours = measure(fixed_lists(shown), grades, k=(5, 10, 100), gain="linear").to_dict("records")
    theirs = {tuple(line.split()[:2]): line.split()[2] for line in (folder / "out.test.aql").read_text().splitlines()}
    assert len(ours) == 9
    assert [f"{row['ndcg']:.4f}" for row in ours] == [theirs[f"ndcg_cut_{row['k']}", row["query"]] for row in ours]


def test_cases_worked_out_on_paper(spark):
    shown = {("a", "short"): "1", ("b", "short"): "12345", ("a", "junk"): "12", ("a", "gap"): "x1", ("a", "none"): "x"}
    grades = {("short", p): 4 for p in "12345"} | {("junk", "1"): 0, ("junk", "2"): 0, ("gap", "1"): 2}
    results, labels = map(spark.createDataFrame, (fixed_lists(shown), labels_of(grades)))
    # So many rows give each query a batch of its own, and one batch has no labels.
    measured = measure_queries(results, labels, Metrics(), Scale(), rows=10**9).where("ranker = 'a'").localCheckpoint()
    rows = {row["query"]: row for row in measured.where("slice = 'all'").collect()}
    assert rows["short"]["ndcg"] == pytest.approx(0.34, abs=0.005)
    assert [rows["junk"][name] for name in ("ndcg", "expected_ndcg", "defect_rate", "mrr")] == [None, None, 1, 0]
    assert (rows["gap"]["ndcg"], rows["gap"]["judged_share"]) == pytest.approx((1 / math.log2(3), 0.5))
    assert [rows["none"][name] for name in ("ndcg", "judged_share", "scaled_dcg", "mrr")] == [None, 0, 0, None]
    days = {row["slice_value"]: row for row in daily_ndcg(with_audit(measured, None)).collect()}
    short, gap = rows["short"]["ndcg"], rows["gap"]["ndcg"]
    assert (days["all"]["queries"], days["all"]["null_queries"]) == (4, 2)
    assert days["all"]["ndcg"] == pytest.approx((short + gap) / 2)
    assert days["all"]["weighted_ndcg"] == pytest.approx((5 * short + 3 * gap) / 8)
    assert days["g"]["ndcg"] == pytest.approx(gap)


def test_expected_ndcg_equals_a_sum_over_every_possible_grading():
    chances = np.random.default_rng(0).dirichlet(np.ones(5), 4)
    served = ideal = 0
    for grades in itertools.product(range(5), repeat=4):
        chance, gains = chances[range(4), grades].prod(), np.take(GAINS, grades)
        served += chance * (gains[:3] / np.log2([2, 3, 4])).sum()
        ideal += chance * (np.sort(gains)[::-1][:3] / np.log2([2, 3, 4])).sum()
    ours = measure(fixed_lists({("a", "q"): "0123"}), {("q", str(p)): each for p, each in enumerate(chances)}, k=(3,))
    assert ours["expected_ndcg"].item() == pytest.approx(served / ideal)


def test_human_grades_give_the_known_values_of_the_home_depot_log_and_expected_ndcg_is_near():
    by_query = home_depot("2026-12-01")
    assert by_query.groupby("ranker")["human_ndcg"].agg(["size", "count"]).to_numpy().tolist() == [[567, 555]] * 2
    means = by_query.groupby("ranker")[["human_ndcg", "ndcg", "expected_ndcg"]].mean()
    assert means["human_ndcg"].to_dict() == pytest.approx({"words": 0.830457, "trigrams": 0.844772}, abs=5e-7)
    assert (means["ndcg"] > means["human_ndcg"] + 0.08).all()
    np.testing.assert_allclose(means["expected_ndcg"], means["human_ndcg"], atol=0.01)
