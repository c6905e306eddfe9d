"""Compares the pairs that `export next` picks with random ones, and with another way of picking.

python -m benchmarks.next_labels --data ../shared/data/homedepot

Each seed starts from random labels, picks more from a pool with the model so far, and trains again on them all.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.label_curves import home_depot, kappa, preset_stage, probabilities, trained
from relcascade.cascade.acquisition import grade_variance, spread_over_queries

START, PICKED, POOL = 500, 750, 6000


def picks(pool: pd.DataFrame, predicted: np.ndarray) -> dict[str, np.ndarray]:
    expected = predicted @ np.arange(predicted.shape[1])
    scores = {
        "highest variance": grade_variance(predicted),
        "most extreme": abs(pd.Series(expected).rank(pct=True).to_numpy() - 0.5),
    }
    chosen = {name: spread_over_queries(each, pool["query"].to_numpy(), PICKED) for name, each in scores.items()}
    return chosen | {"random": np.arange(PICKED), "twice as many at random": np.arange(2 * PICKED)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=4)
    arguments = parser.parse_args()
    (settings, labels, test), stage, rows = home_depot(arguments.data), preset_stage("small"), []
    for seed in range(arguments.seeds):
        drawn = labels.sample(START + POOL, random_state=seed)
        start, pool = drawn[:START], drawn[START:]
        with trained(settings, stage, start) as scorer:
            predicted = probabilities(scorer, pool)
            rows.append({"none": kappa(probabilities(scorer, test).argmax(axis=1), test)})
        for name, chosen in picks(pool, predicted).items():
            with trained(settings, stage, pd.concat([start, pool.iloc[chosen]])) as scorer:
                rows[-1][name] = kappa(probabilities(scorer, test).argmax(axis=1), test)
        print(rows[-1], flush=True)
    print(pd.DataFrame(rows).agg(["mean", "sem"]).T.round(3).to_string())


if __name__ == "__main__":
    main()
