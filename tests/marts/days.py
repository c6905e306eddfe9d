"""Graded lists for the tests of marts."""

from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import functions as F

from relcascade.config.running import Metrics
from relcascade.marts.lists import graded_lists
from relcascade.marts.ndcg import query_ndcg
from relcascade.warehouse.table import SLICE_SHARES
from tests.kit import public_data

GAINS = [0.0, 1.0, 3.0, 7.0, 15.0]


def frame_of(spark, rows):
    return spark.createDataFrame(pa.Table.from_pandas(pd.DataFrame(rows), preserve_index=False))


def lists_of(spark, shown, grades, gains=GAINS, depth=10):
    """`shown` is {(ranker, query): products in order}; `grades` is {(query, product): grade or probabilities}."""
    rows = [(r, q, p, place) for (r, q), products in shown.items() for place, p in enumerate(products, 1)]
    results = frame_of(spark, pd.DataFrame(rows, columns=["ranker", "query", "product_id", "position"])).withColumns(
        {
            "locale": F.lit(""),
            "position": F.col("position").cast("int"),
            "normalized_query": F.col("query"),
            "impressions": F.length("query").cast("double"),
            "slices": F.create_map(F.lit("initial"), F.substring("query", 1, 1)),
            "slice_shares": F.lit(None).cast(SLICE_SHARES.type),
        }
    )
    certain = np.eye(5)
    chances = np.array([certain[grade] if np.isscalar(grade) else grade for grade in grades.values()], np.float32)
    labels = pd.DataFrame(list(grades), columns=["query", "product_id"])
    labels = frame_of(spark, labels.assign(grade=chances.argmax(axis=1).astype(np.int32), probabilities=list(chances)))
    named = {
        name: F.concat(F.lit(f"{word} of "), "product_id")
        for name, word in [("decided_by", "stage"), ("product_text", "text")]
    }
    return graded_lists(results, labels.withColumns({"locale": F.lit(""), **named}), gains, depth)


def random_day(seed=0):
    rng = np.random.default_rng(seed)
    shown = {
        (ranker, f"q{query}"): [f"p{p}" for p in rng.choice(25, rng.integers(1, 20), replace=False)]
        for ranker in "ab"
        for query in range(60)
    }
    pairs = sorted({(query, product) for (_, query), products in shown.items() for product in products})
    return shown, {pair: int(rng.integers(5)) for pair in pairs if rng.random() < 0.9}


@cache
def home_depot(spark, day=None):
    """`query_ndcg` of one day, or of all the log's queries, on the largest prototype's stored probabilities, with
    `human_ndcg` for every query."""
    folder = public_data("homedepot")
    log = pd.read_parquet(folder / "search_log.parquet").astype({"dt": str, "sku": str})
    log = (log[log["dt"] == day] if day else log).drop_duplicates(["variant", "search_term", "sku"])
    shown = log.sort_values("rank").groupby(["variant", "search_term"])["sku"].agg(list).to_dict()
    stored = (
        pd.read_parquet(folder / "probabilities.parquet").astype({"product_id": str}).set_index(["query", "product_id"])
    )
    model, human = (
        query_ndcg(lists_of(spark, shown, stored[name].to_dict()), Metrics(), GAINS)
        .drop("slices", "slice_shares")
        .toPandas()
        for name in ("stage_3", "grade")
    )
    return model.merge(human[["ranker", "query", "ndcg"]].rename(columns={"ndcg": "human_ndcg"}))
