"""Draws a set of queries that stands for a period's traffic, to run a ranker on before launch."""

import hashlib

import numpy as np
import pandas as pd

from relcascade.analysis.queries import in_parts, query_ids
from relcascade.metrics.lists import QUERY
from relcascade.tables.published import QUERY_NDCG
from relcascade.warehouse.period import Period


def draw_queries(period: Period, count: int, seed: int) -> pd.DataFrame:
    """Priority sampling: a query's chance goes with its searches, and the most searched queries are sure to be drawn.

    `searches` is the query's own traffic, over all rankers. `impressions` is the traffic that it stands for, which
    includes that of the rare queries that were not drawn. `query_id` is the id that the other exports give it.
    """
    k = period.cut_off(None)
    size = sum(row["queries"] for row in period.totals if row["k"] == k)
    tops = []
    for part in in_parts(period.scan(QUERY_NDCG, ["query", *QUERY, "impressions"], k=[k]), size):
        rows = part.to_pandas().set_axis(query_ids(part)).sort_values(["impressions", "query"])
        by_query = rows.groupby(level=0)
        queries = by_query.last().assign(searches=by_query["impressions"].sum())
        draw = (pd.util.hash_array(queries.index.to_numpy() + np.uint64(seed % 2**64)) + 1.0) / 2.0**64
        tops.append(queries.assign(priority=queries["searches"] / draw).nlargest(count + 1, "priority"))
    top = pd.concat(tops).nlargest(count + 1, "priority")
    threshold = top["priority"].iloc[count] if len(top) > count else 0
    drawn = top[:count].sort_values(["searches", *QUERY], ascending=[False, True, True])
    ids = [hashlib.sha256("\n".join(key).encode()).hexdigest()[:16] for key in drawn[QUERY].to_numpy()]
    drawn = drawn.assign(query_id=ids, impressions=drawn["searches"].clip(lower=threshold).round(2))
    return drawn[["query_id", "query", *["locale"] * bool(drawn["locale"].any()), "searches", "impressions"]]
