"""Measures how often the default certificate breaks when a distilled stage shares the largest stage's mistakes.

python -m benchmarks.distilled_certificate --data ../shared/data/homedepot

The `small` preset's first stage learns the largest stage's stored probabilities for half of the queries, and no label.
It then replaces the stored first stage for the other half, which is the population of the trials.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.certificate import trials
from benchmarks.label_curves import examples_of, preset_stage, probabilities, trained
from benchmarks.projects import EXAMPLE
from relcascade.cascade.sample import Sample
from relcascade.config.settings import load_settings
from relcascade.config.stages import Routing


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    data, settings = parser.parse_args().data, load_settings(EXAMPLE)
    rows = pd.read_parquet(data / "probabilities.parquet").merge(pd.read_parquet(data / "truth.parquet"))
    stored = np.stack([np.stack(rows[f"stage_{number}"]) for number in (1, 2, 3)], axis=1).astype(float)
    pairs = examples_of(rows["query"], rows["product_title"], rows["grade"].to_numpy(), settings.scale.size)
    queries = pd.factorize(pairs["query"])[0]
    unseen = queries % 2 == 1
    with trained(settings, preset_stage("tiny"), pairs.assign(target=list(stored[:, 2]))[~unseen]) as student:
        stored[unseen, 0] = probabilities(student, pairs[unseen])
    population = Sample(stored, rows["grade"].to_numpy(), queries, np.array([1, 3, 6]) / 6).take(unseen)
    print("Each stage's accuracy:", (population.grades == population.probabilities.argmax(axis=2).T).mean(axis=1))
    means = {labels: trials(population, Routing(), labels, 200, 6000).mean() for labels in (45, 1200)}
    print(pd.DataFrame(means).T.round(4).to_string())


if __name__ == "__main__":
    main()
