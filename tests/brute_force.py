"""Each query's figures by walking through every search, as an independent check of the product's arithmetic."""

import math
from collections import defaultdict

import pandas as pd

FIGURES = ["ndcg", "mrr", "precision", "zero_result_rate", "misordered", "buried", "missed_retrieval"]


def dcg(gains, k):
    return sum(gain / math.log2(place + 1) for place, gain in enumerate(gains[:k], 1))


def one_search(products, grades, k, relevant=3):
    """`grades` has all the labels of the query."""
    earned = [0 if product in products[:place] else grades.get(product, 0) for place, product in enumerate(products)]
    gains, ideal = [2**grade - 1 for grade in earned], dcg(sorted(2**g - 1 for g in grades.values())[::-1], k)
    hits = [place for place, grade in enumerate(earned[:k], 1) if grade >= relevant]
    served, reordered, unburied = dcg(gains, k), dcg(sorted(gains[:k])[::-1], k), dcg(sorted(gains)[::-1], k)
    parts = {"ndcg": served, "misordered": reordered - served, "buried": unburied - reordered}
    parts["missed_retrieval"] = ideal - unburied
    return {name: part / ideal if ideal else math.nan for name, part in parts.items()} | {
        "mrr": 1 / hits[0] if hits else 0,
        "precision": len(hits) / k,
        "zero_result_rate": float(not products),
    }


def mean_over_searches(searches, grades, k):
    """`searches` are (ranker, query, products); `grades` is {(query, product): grade}. Indexed by ranker and query."""
    by_query = defaultdict(dict)
    for (query, product), grade in grades.items():
        by_query[query][product] = grade
    rows = [{"ranker": r, "query": q, **one_search(list(products), by_query[q], k)} for r, q, products in searches]
    return pd.DataFrame(rows).groupby(["ranker", "query"])[FIGURES].mean()
