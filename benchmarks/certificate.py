"""Measures how often a certified policy misses its goal, on a population where the true answer is known.

The file's queries are taken as the whole population. Each trial draws labels from it, certifies a policy, and
measures that policy on all of it.

python -m benchmarks.certificate --probabilities ../shared/data/homedepot/probabilities.parquet
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from relcascade.cascade.certificate import certified_policy
from relcascade.cascade.folds import label, label_unseen, make_folds
from relcascade.cascade.sample import UNLABELLED, Sample
from relcascade.config.data import Split
from relcascade.config.stages import Routing
from relcascade.training.evaluate import read_probabilities


def draw(population: Sample, pairs: int, rng: np.random.Generator) -> Sample:
    """Draws whole queries with replacement, about `pairs` labels in all. A query that is drawn twice counts as two."""
    order = np.argsort(population.queries, kind="stable")
    _, starts, sizes = np.unique(population.queries[order], return_index=True, return_counts=True)
    drawn = rng.integers(len(sizes), size=round(pairs * len(sizes) / len(population)))
    sample = population.take(np.concatenate([order[starts[q] : starts[q] + sizes[q]] for q in drawn]))
    queries = np.repeat(np.arange(len(drawn)), sizes[drawn])
    return Sample(sample.probabilities, sample.grades, queries, sample.costs)


def held_out(population: Sample, pairs: int, labels: int, rng: np.random.Generator) -> Sample:
    sample = draw(population, pairs, rng)
    return replace(
        sample, grades=np.where(np.arange(len(sample)) < labels * len(sample) / pairs, sample.grades, UNLABELLED)
    )


def trials(population: Sample, goal: Routing, labels: int, count: int, pairs: int = 0) -> pd.DataFrame:
    """Each trial certifies on `labels` labels among at least `pairs` pairs. It fits on two thirds as many of each.

    A promise counts as broken if the policy loses too much by the human grades, whatever the goal was tested on.
    """
    rows = []
    for seed in range(count):
        rng = np.random.default_rng(seed)
        fit, certify = (held_out(population, max(pairs, labels) * n // 3, labels * n // 3, rng) for n in (2, 3))
        policy, certificate = certified_policy(fit, certify, goal)
        labelled = label(policy, population)
        loss = population.largest_right.mean() - (labelled.grade == population.grades).mean()
        broken = labelled.cost.mean() > goal.cost_budget if goal.cost_budget else loss > goal.allowed_loss
        rows.append({"certified": certificate.passed, "broken": broken, "cost": labelled.cost.mean(), "loss": loss})
    return pd.DataFrame(rows)


def evaluated_cost(population: Sample, rows: int, seed: int) -> float:
    """The default policy's cost in `relcascade evaluate`, on a sample of single rows or, for odd seeds, of queries."""
    rng = np.random.default_rng(seed)
    order = rng.random(len(population))[population.queries] if seed % 2 else rng.random(len(population))
    sample = population.take(np.argsort(order)[:rows])
    folds = make_folds(sample, Split())
    return label_unseen(sample, folds, [certified_policy(f.fit, f.certify, Routing())[0] for f in folds]).cost.mean()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--probabilities", type=Path, required=True)
    population, _, _ = read_probabilities(parser.parse_args().probabilities, [1, 3, 6])
    costs = [evaluated_cost(population, 11_000, seed) for seed in range(20)]
    print(f"On 20 samples of 11,000 rows, the default costs from {min(costs):.2f} to {max(costs):.2f}.", flush=True)
    # With the default goal, `calibrate` fills the certifying split up to 6,000 pairs from the log.
    goals = {"default": (Routing(), 6000, (45, 1200)), "margin": (Routing(margin=0.01), 0, (1200, 6500))}
    means = {
        (name, labels): trials(population, goal, labels, 200, pairs).mean()
        for name, (goal, pairs, sizes) in goals.items()
        for labels in sizes
    }
    print(pd.DataFrame(means).T.round(4).to_string())
