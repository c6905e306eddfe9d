"""Writes the files of `query, title` that the speed benchmarks read.

python -m benchmarks.pairs --data ../shared/data --out FOLDER
"""

import argparse
from pathlib import Path

import pandas as pd


def home_depot(data: Path) -> pd.DataFrame:
    """Returns every rated pair, with those of the search log first."""
    rated = pd.read_csv(data / "labels.csv", encoding="latin-1").rename(columns={"search_term": "query"})
    pairs = pd.concat([pd.read_parquet(data / "truth.parquet"), rated])
    return pairs.rename(columns={"product_title": "title"})[["query", "title"]].drop_duplicates()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    data, out = arguments.data, arguments.out
    out.mkdir(parents=True, exist_ok=True)
    pd.read_parquet(data / "homedepot/truth.parquet").rename(columns={"product_title": "title"}).to_parquet(
        out / "homedepot.parquet"
    )
    esci = pd.read_json(data / "esci/esci_rows.jsonl", lines=True).rename(columns={"product_title": "title"})
    esci[["query", "title"]].to_parquet(out / "esci.parquet")
    # The hard case for a shared prefix: no query has a second product.
    queries = pd.read_csv(data / "wands/query.csv", sep="\t")["query"]
    titles = home_depot(data / "homedepot")["title"].sample(len(queries), random_state=0)
    pd.DataFrame({"query": queries, "title": titles.to_numpy()}).to_parquet(out / "lone_queries.parquet")
