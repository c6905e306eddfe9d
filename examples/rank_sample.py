"""Stands in for two rankers of the sample project. It writes their top 10 for each query to old.csv and new.csv.

    python rank_sample.py queries.csv

The old ranker counts the words that a title shares with the query. The new one also moves repair kits down.
"""

import sys

import pandas as pd

if __name__ == "__main__":
    queries = pd.read_csv(sys.argv[1], dtype=str)[["query"]]
    rows = queries.merge(pd.read_csv("products.csv", dtype=str)[["product_id", "title"]], how="cross")
    texts = zip(rows["query"], rows["title"], strict=True)
    shared = pd.Series([len({*query.lower().split()} & {*title.lower().split()}) for query, title in texts])
    for name, score in {"old": shared, "new": shared - 0.5 * rows["title"].str.endswith("Kit")}.items():
        ranked = rows.assign(position=score.groupby(rows["query"]).rank("first", ascending=False).astype(int))
        ranked.query("position <= 10").sort_values(["query", "position"]).to_csv(f"{name}.csv", index=False)
