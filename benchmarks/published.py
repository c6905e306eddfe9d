"""Compares a project's published Home Depot days with the human grades, and its NDCG with that of ir_measures.

RELCASCADE_CONFIG=examples/homedepot/relcascade.toml python -m benchmarks.published --data ../shared/data/homedepot
"""

import argparse
from pathlib import Path

import ir_measures
import pandas as pd

from relcascade.config.settings import load_settings
from relcascade.tables.published import LABELS, PUBLISHED_DAYS, QUERY_NDCG, ROUTING_ATTRIBUTION
from relcascade.tables.working import RESULTS
from relcascade.warehouse.store import open_warehouse


def reference_ndcg(labels: pd.DataFrame, results: pd.DataFrame) -> pd.Series:
    """Each query's NDCG@10 from ir_measures, with gain 2^grade - 1. It gives 0 where relcascade gives null."""
    qrels = [ir_measures.Qrel(row.query, row.product_id, 2**row.grade - 1) for row in labels.itertuples()]
    run = [ir_measures.ScoredDoc(row.query, row.product_id, -row.position) for row in results.itertuples()]
    return pd.Series({m.query_id: m.value for m in ir_measures.iter_calc([ir_measures.nDCG @ 10], qrels, run)})


def day_figures(tables: dict[str, pd.DataFrame], truth: pd.DataFrame) -> dict[str, float]:
    labels, routing = tables["labels"], tables["routing_attribution"]
    human = labels.drop(columns="grade").merge(truth, how="left", on=["query", "product_id"])
    figures = {
        "labels": len(labels),
        "scored at the first stage": routing.sort_values("stage_order")["pairs_scored"].iloc[0],
        "accuracy": (labels["grade"] == human["grade"]).mean(),
        "relative cost": routing["uncached_cost"].sum() / len(labels),
    }
    for ranker, results in tables["results"].groupby("ranker"):
        ours = tables["query_ndcg"][tables["query_ndcg"]["ranker"] == ranker].set_index("query")
        human_ndcg = reference_ndcg(human, results)
        figures |= {
            f"{ranker}: largest gap to ir_measures": (ours["ndcg"].fillna(0) - reference_ndcg(labels, results))
            .abs()
            .max(),
            f"{ranker}: ndcg": ours["ndcg"].mean(),
            f"{ranker}: expected_ndcg": ours["expected_ndcg"].mean(),
            f"{ranker}: on human grades": human_ndcg[human.groupby("query")["grade"].max() > 0].mean(),
        }
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    truth = pd.read_parquet(parser.parse_args().data / "truth.parquet").astype({"product_id": str})
    days = {}
    with open_warehouse(load_settings()) as warehouse:
        for live in warehouse.read(PUBLISHED_DAYS).orderBy("day").collect():
            frames = {
                table.name: warehouse.read(table, day=live["day"], run_id=live["run_id"]).toArrow().to_pandas()
                for table in (LABELS, ROUTING_ATTRIBUTION, QUERY_NDCG, RESULTS)
            }
            days[live["day"]] = day_figures(frames, truth)
    print(pd.DataFrame(days).to_string(float_format="{:.6g}".format))
