"""A day of the Home Depot log as single searches, published by the DAG and checked search by search.

python -m benchmarks.searches --data ../shared/data/homedepot --releases examples/homedepot/releases --work FOLDER

The searches are generated: of each list's views, some are shuffled, some repeat a product, and some find nothing.
"""

import argparse
from datetime import UTC, date, datetime
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.projects import home_depot_settings
from relcascade.config.settings import FILE_NAME, load_settings
from relcascade.demo.airflow import airflow, run_daily_dag
from relcascade.tables.published import DAILY_NDCG, LABELS, QUERY_NDCG, ROOT_CAUSES
from relcascade.warehouse.store import open_warehouse
from tests.brute_force import FIGURES, mean_over_searches

_DAY = date(2026, 12, 1)
_SOURCE = """
[sources.results]
path = "searches.jsonl"
slices = ["device"]
columns = { day = "time", query = "request.text", product_id = "hits", ranker = "ranker" }
"""


def generate_searches(log: pd.DataFrame) -> pd.DataFrame:
    rng, searches = np.random.default_rng(0), []
    midnight = int(datetime(_DAY.year, _DAY.month, _DAY.day, tzinfo=UTC).timestamp() * 1000)
    for (ranker, query), rows in log[log["dt"] == str(_DAY)].sort_values("rank").groupby(["variant", "search_term"]):
        products = rows["sku"].tolist()
        for _ in range(4 + rows["views"].max()):
            shuffled, repeated = rng.permutation(products).tolist(), [products[-1], *products]
            hits = [products, shuffled, repeated, []][rng.choice(4, p=[0.5, 0.3, 0.1, 0.1])]
            time, device = midnight + rng.integers(86_400_000), rng.choice(["phone", "desk"])
            searches.append(
                {"time": time, "ranker": ranker, "request": {"text": query}, "hits": hits, "device": device}
            )
    return pd.DataFrame(searches).sort_values("time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--data", "--releases", "--work"):
        parser.add_argument(name, type=Path, required=True)
    arguments = parser.parse_args()
    work = arguments.work.absolute()
    work.mkdir()
    (work / "releases").symlink_to(arguments.releases.absolute())
    example = home_depot_settings(arguments.data)
    (work / FILE_NAME).write_text(_SOURCE + example[example.index("[sources.products]") :])
    searches = generate_searches(pd.read_parquet(arguments.data / "search_log.parquet").astype({"dt": str, "sku": str}))
    searches.to_json(work / "searches.jsonl", orient="records", lines=True)
    airflow(work, "db", "migrate")
    run_daily_dag(work, _DAY)
    with open_warehouse(load_settings(work / FILE_NAME)) as warehouse:
        labels, by_query, causes, daily = (
            warehouse.read(table).toArrow().to_pandas() for table in (LABELS, QUERY_NDCG, ROOT_CAUSES, DAILY_NDCG)
        )
    grades = labels.set_index(["query", "product_id"])["grade"].to_dict()

    def expected(rows: pd.DataFrame) -> pd.DataFrame:
        return mean_over_searches(
            zip(rows["ranker"], rows["request"].str["text"], rows["hits"], strict=True), grades, 10
        )

    ours = by_query.merge(causes[["ranker", "query", *FIGURES[4:]]]).set_index(["ranker", "query"]).sort_index()
    pd.testing.assert_frame_equal(ours[FIGURES], expected(searches), atol=1e-9, rtol=0)
    for value, rows in [("all", searches), *searches.groupby("device")]:
        published = daily[daily["slice_value"] == value].set_index("ranker").sort_index()[FIGURES[:4]]
        pd.testing.assert_frame_equal(
            published, expected(rows)[FIGURES[:4]].groupby("ranker").mean(), atol=1e-9, rtol=0
        )
    print(daily.set_index(["slice_value", "ranker"]).sort_index()[FIGURES[:4]])
    gap = (ours[FIGURES] - expected(searches)).abs().max(axis=None)
    print(f"{len(searches):,} searches, {len(ours):,} rows of query_ndcg. The largest gap to brute force is {gap:.0e}.")


if __name__ == "__main__":
    main()
