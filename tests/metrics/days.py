"""Results and labels for the tests of metrics."""

from collections import Counter
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa

from relcascade.config.running import Metrics
from relcascade.metrics.per_query import query_metrics
from relcascade.scale import Scale
from tests.kit import public_data

GAINS = [0.0, 1.0, 3.0, 7.0, 15.0]
SHARES = pa.list_(pa.struct([("slice", pa.string()), ("slice_value", pa.string()), ("share", pa.float64())]))


def frame_of(spark, rows):
    return spark.createDataFrame(pa.Table.from_pandas(pd.DataFrame(rows), preserve_index=False))


def results_of(rows):
    """From (ranker, query, list_id, position, product, impressions). A query's slice `initial` is its first letter."""
    ranker, query, list_id, position, product, impressions = zip(*rows, strict=True)
    return pa.table(
        {
            "ranker": ranker,
            "locale": [""] * len(query),
            "query": query,
            "normalized_query": query,
            "list_id": pa.array(list_id, pa.int64()),
            "position": pa.array(position, pa.int32()),
            "product_id": pa.array(product, pa.string()),
            "impressions": pa.array(impressions, pa.float64()),
            "slices": pa.array([{"initial": each[0]} for each in query], pa.map_(pa.string(), pa.string())),
            "slice_shares": pa.nulls(len(query), SHARES),
        }
    )


def fixed_lists(shown):
    """`shown` is {(ranker, query): products in order}. A query's traffic is its length."""
    lists = shown.items()
    return results_of([(r, q, None, n, p, len(q)) for (r, q), products in lists for n, p in enumerate(products, 1)])


def searched(searches, tell_apart=True):
    """From (ranker, query, products), as a log with search ids gives them, or as one without."""
    ids, counts = {}, Counter()
    for ranker, query, products in searches:
        list_id = ids.setdefault(tuple(products), len(ids)) if tell_apart and len(products) else None
        counts.update((ranker, query, list_id, *entry) for entry in list(enumerate(products, 1)) or [(None, None)])
    return results_of([(*key, count) for key, count in counts.items()])


def labels_of(grades):
    """`grades` is {(query, product): grade or probabilities}."""
    certain = np.eye(5)
    chances = [certain[grade] if np.isscalar(grade) else np.array(grade, float) for grade in grades.values()]
    query, product = (pa.array([pair[part] for pair in grades], pa.string()) for part in (0, 1))
    return pa.table(
        {
            "locale": pa.array([""] * len(grades), pa.string()),
            "normalized_query": query,
            "product_id": product,
            "grade": pa.array([each.argmax() for each in chances], pa.int32()),
            "probabilities": pa.array(chances, pa.list_(pa.float64())).cast(pa.list_(pa.float32())),
            "decided_by": pa.array([f"stage of {each}" for _, each in grades], pa.string()),
            "product_text": pa.array([f"text of {each}" for _, each in grades], pa.string()),
        }
    )


def measure(results, grades, **metrics):
    """Each whole query's figures, as a pandas frame."""
    rows = query_metrics(results, labels_of(grades), Metrics(**metrics), Scale()).drop(["slices", "slice_shares"])
    return rows.to_pandas().query("slice == 'all'")


def random_day(seed=0):
    rng = np.random.default_rng(seed)
    shown = {
        (ranker, f"q{query}"): [f"p{p}" for p in rng.choice(25, rng.integers(1, 20), replace=False)]
        for ranker in "ab"
        for query in range(60)
    }
    pairs = sorted({(query, product) for (_, query), products in shown.items() for product in products})
    return shown, {pair: int(rng.integers(5)) for pair in pairs if rng.random() < 0.9}


def random_searches(seed=0, repeats=True):
    """Searches with shuffled, recurring, short and empty lists, and the grades of most of what they show."""
    rng, searches = np.random.default_rng(seed), []
    for ranker, query in [(ranker, f"q{query}") for ranker in "ab" for query in range(25)]:
        sizes = rng.choice([0, 1, 4, 8, 14], rng.integers(1, 5))
        lists = [[f"p{p}" for p in rng.choice(16, size, replace=repeats)] for size in sizes]
        searches += [(ranker, query, lists[choice]) for choice in rng.choice(len(lists), rng.integers(1, 9))]
    pairs = sorted({(query, product) for _, query, products in searches for product in products})
    first = {query: product for query, product in pairs}
    return searches, {(q, p): int(rng.integers(5)) for q, p in pairs if rng.random() < 0.9 or first[q] == p}


@cache
def home_depot(day=None):
    """`query_ndcg` of one day, or of all the log's queries, on the largest prototype's stored probabilities, with
    `human_ndcg` for every query."""
    folder = public_data("homedepot")
    log = pd.read_parquet(folder / "search_log.parquet").astype({"dt": str, "sku": str})
    log = (log[log["dt"] == day] if day else log).drop_duplicates(["variant", "search_term", "sku"])
    results = fixed_lists(log.sort_values("rank").groupby(["variant", "search_term"])["sku"].agg(list).to_dict())
    stored = (
        pd.read_parquet(folder / "probabilities.parquet").astype({"product_id": str}).set_index(["query", "product_id"])
    )
    model, human = (measure(results, stored[name].to_dict()) for name in ("stage_3", "grade"))
    return model.merge(human[["ranker", "query", "ndcg"]].rename(columns={"ndcg": "human_ndcg"}))
