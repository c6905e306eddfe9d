"""Compares the pairs that `export next` picks with random ones, and with other ways of picking.

python -m benchmarks.next_labels --data ../shared/data/homedepot

Each seed starts from random labels, picks more, and trains again on them all.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.label_curves import home_depot, kappa, preset_stage, probabilities, trained
from relcascade.cascade.acquisition import spread_over_queries

START, PICKED, POOL = 500, 750, 6000


def picks(start: pd.DataFrame, pool: pd.DataFrame, predicted: np.ndarray) -> dict[str, pd.DataFrame]:
    grades = np.arange(predicted.shape[1])
    expected = pd.Series(predicted @ grades)

    def spread(rows: pd.DataFrame, labelled: pd.Series) -> pd.DataFrame:
        return rows.iloc[spread_over_queries(rows["query"], labelled, PICKED)]

    scores = {"least sure": predicted @ grades**2 - expected**2, "most extreme": abs(expected.rank(pct=True) - 0.5)}
    return {
        "export next": spread(pool, start["query"]),
        "random": pool[:PICKED],
        "twice as many at random": pool[: 2 * PICKED],
        **{name: spread(pool.iloc[np.argsort(-each)], start["query"][:0]) for name, each in scores.items()},
    }


def whole_queries(labels: pd.DataFrame, seed: int) -> pd.DataFrame:
    queries = labels["query"].drop_duplicates().sample(frac=1, random_state=seed)
    return labels.set_index("query").loc[queries][:PICKED].reset_index()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    (settings, labels, test), stage, rows = home_depot(arguments.data), preset_stage("small"), []
    for seed in range(arguments.seeds):
        drawn = labels.sample(START + POOL, random_state=seed)
        start, pool = drawn[:START], drawn[START:]
        with trained(settings, stage, start) as scorer:
            predicted = probabilities(scorer, pool)
            rows.append({"none": kappa(probabilities(scorer, test).argmax(axis=1), test)})
        ways = picks(start, pool, predicted) | {"whole queries": whole_queries(labels.drop(start.index), seed)}
        for name, chosen in ways.items():
            with trained(settings, stage, pd.concat([start, chosen])) as scorer:
                rows[-1][name] = kappa(probabilities(scorer, test).argmax(axis=1), test)
        print(rows[-1], flush=True)
    print(pd.DataFrame(rows).agg(["mean", "sem"]).T.round(3).to_string())


if __name__ == "__main__":
    main()
