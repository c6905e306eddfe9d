import itertools
import math
from datetime import date

import ir_measures
import numpy as np
import pandas as pd
import pytest
from pyspark.sql import functions as F

from relcascade.config import Metrics, load_settings
from relcascade.marts.dcg import grade_gains
from relcascade.marts.lists import graded_lists
from relcascade.marts.ndcg import daily_ndcg, query_ndcg
from relcascade.marts.root_causes import root_causes
from relcascade.warehouse import collapse
from relcascade.warehouse.sources import read_products, read_results
from tests.kit import public_data

GAINS = [0.0, 1.0, 3.0, 7.0, 15.0]


def lists_of(spark, shown, grades, gains=GAINS, depth=10):
    """`shown` is {(ranker, query): products in order}; `grades` is {(query, product): grade or probabilities}."""
    results = spark.createDataFrame(
        [(r, q, p, place) for (r, q), products in shown.items() for place, p in enumerate(products, 1)],
        "ranker string, query string, product_id string, position int",
    ).withColumns(
        {
            "locale": F.lit(""),
            "normalized_query": F.col("query"),
            "impressions": F.length("query").cast("double"),
            "slices": F.create_map(F.lit("initial"), F.substring("query", 1, 1)),
        }
    )
    chances = {pair: np.eye(5)[grade] if np.isscalar(grade) else np.array(grade) for pair, grade in grades.items()}
    labels = spark.createDataFrame(
        [("", q, p, int(c.argmax()), c.tolist(), f"stage of {p}") for (q, p), c in chances.items()],
        "locale string, query string, product_id string, grade int, probabilities array<float>, decided_by string",
    )
    return graded_lists(results, labels, gains, depth)


def random_day():
    rng = np.random.default_rng(0)
    shown = {
        (ranker, f"q{query}"): [f"p{p}" for p in rng.choice(25, rng.integers(1, 20), replace=False)]
        for ranker in "ab"
        for query in range(60)
    }
    pairs = sorted({(query, product) for (_, query), products in shown.items() for product in products})
    return shown, {pair: int(rng.integers(5)) for pair in pairs if rng.random() < 0.9}


@pytest.mark.parametrize("gain", ["exponential", "linear"])
def test_ndcg_equals_ir_measures(spark, gain):
    shown, grades = random_day()
    metrics = Metrics(k=(3, 10), gain=gain)
    gains = grade_gains(metrics, 5)
    ours = query_ndcg(lists_of(spark, shown, grades, gains), metrics, gains).toPandas()
    qrels = [ir_measures.Qrel(query, product, int(gains[grade])) for (query, product), grade in grades.items()]
    for (ranker, k), rows in ours.groupby(["ranker", "k"]):
        run = {q: {p: -float(i) for i, p in enumerate(ps)} for (r, q), ps in shown.items() if r == ranker}
        theirs = {m.query_id: m.value for m in ir_measures.iter_calc([ir_measures.nDCG @ int(k)], qrels, run)}
        assert dict(zip(rows["query"], rows["ndcg"], strict=True)) == pytest.approx(theirs, abs=1e-9)
    assert len(ours) == 240
    np.testing.assert_allclose(ours["expected_ndcg"], ours["ndcg"], atol=1e-9)


def test_cases_worked_out_on_paper(spark):
    shown = {("a", "short"): "1", ("b", "short"): "12345", ("a", "junk"): "12", ("a", "gap"): "x1", ("a", "none"): "x"}
    grades = {("short", p): 4 for p in "12345"} | {("junk", "1"): 0, ("junk", "2"): 0, ("gap", "1"): 2}
    by_query = query_ndcg(lists_of(spark, shown, grades), Metrics(), GAINS)
    rows = {row["query"]: row for row in by_query.where("ranker = 'a'").collect()}
    assert rows["short"]["ndcg"] == pytest.approx(0.34, abs=0.005)
    assert (rows["junk"]["ndcg"], rows["junk"]["expected_ndcg"], rows["junk"]["defect_rate"]) == (None, None, 1)
    assert (rows["gap"]["ndcg"], rows["gap"]["judged_share"]) == pytest.approx((1 / math.log2(3), 0.5))
    assert (rows["none"]["ndcg"], rows["none"]["judged_share"], rows["none"]["scaled_dcg"]) == (None, 0, 0)
    days = {row["slice_value"]: row for row in daily_ndcg(by_query).where("ranker = 'a'").collect()}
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


def test_each_planted_fault_is_named_with_its_products(spark):
    shown = {("misordered", "q"): "bA", ("buried", "q"): "bcA", ("missed_retrieval", "q"): "bc", ("fine", "q"): "Ab"}
    grades = {("q", "A"): 4, ("q", "b"): 1, ("q", "c"): 0}
    rows = {row["ranker"]: row for row in root_causes(lists_of(spark, shown, grades), 2, GAINS).collect()}
    for fault in ("misordered", "buried", "missed_retrieval"):
        assert rows[fault][fault] == pytest.approx(1 - rows[fault]["ndcg"])
        assert (rows[fault]["blamed_product_id"], rows[fault]["better_product_id"]) == ("b", "A")
        assert rows[fault]["better_decided_by"] == "stage of A"
    assert (rows["fine"]["blamed_product_id"], rows["fine"]["better_product_id"]) == (None, None)
    assert rows["fine"]["nothing_better_seen"] == pytest.approx(14 / math.log2(3) / (15 + 15 / math.log2(3)))


def test_causes_are_never_negative_and_sum_to_the_loss(spark):
    rows = root_causes(lists_of(spark, *random_day()), 5, GAINS).toPandas()
    causes = rows[["misordered", "buried", "missed_retrieval"]]
    assert (causes >= 0).all(axis=None)
    np.testing.assert_allclose(causes.sum(axis=1), 1 - rows["ndcg"], atol=1e-12)


def test_human_grades_give_the_known_values_of_the_home_depot_log(spark, pytestconfig):
    folder = public_data("homedepot")
    settings = load_settings(pytestconfig.rootpath / "examples/homedepot/relcascade.toml")
    paths = {"results": folder / "search_log.parquet", "products": folder / "products.parquet"}
    moved = {
        name: getattr(settings.sources, name).model_copy(update={"path": str(path)}) for name, path in paths.items()
    }
    settings = settings.model_copy(update={"sources": settings.sources.model_copy(update=moved)})
    day = date(2026, 12, 1)
    log, products = read_results(spark, settings, day), read_products(spark, settings, day, settings.template)
    results = collapse.collapse(collapse.inspect_rows(log, products, settings.template), settings).persist()
    truth = pd.read_parquet(folder / "truth.parquet").astype({"product_id": str})
    labels = collapse.pairs(results).join(spark.createDataFrame(truth), ["query", "product_id"], "inner")
    labels = labels.withColumns({"decided_by": F.lit("people"), "probabilities": F.array(F.lit(1.0))})
    by_query = query_ndcg(graded_lists(results, labels, GAINS, 10), Metrics(), GAINS)
    days = {row["ranker"]: (row["ndcg"], row["queries"], row["null_queries"]) for row in daily_ndcg(by_query).collect()}
    assert labels.count() == 3581
    assert days["words"] == pytest.approx((0.830457, 567, 12), abs=5e-7)
    assert days["trigrams"] == pytest.approx((0.844772, 567, 12), abs=5e-7)
