"""Cost and accuracy of routing policies on Home Depot, beside the paper's rule and the `bargain` package.

python -m benchmarks.cascade --data ../shared/data/homedepot --work FOLDER
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from BARGAIN import BARGAIN_A, Oracle, Proxy
from sklearn.metrics import cohen_kappa_score

from benchmarks.cascade_models import PROJECTS, ModelSet, build_project, score_model_set, time_stages
from relcascade.cascade.bounds import standard_error
from relcascade.cascade.choice import choose_policy
from relcascade.cascade.figures import Bootstrap, describe
from relcascade.cascade.fitting import fit_ensemble
from relcascade.cascade.folds import label
from relcascade.cascade.policy import Policy
from relcascade.cascade.sample import Sample
from relcascade.config.data import Split
from relcascade.config.stages import Routing
from relcascade.entry import user_facing

SPLITS = 10
POLICIES = {
    "paper_fixed": Routing(policy="paper_fixed"),
    "paper_tuned": Routing(policy="paper_tuned"),
    "margin = 0.01": Routing(margin=0.01),
    "default": Routing(),
}


def splits(sample: Sample) -> Iterator[tuple[Sample, Sample]]:
    """Yields seeded splits of the held-out queries into a fitting and a certifying sample."""
    for seed in range(SPLITS):
        draws = np.random.default_rng(seed).random(sample.queries.max() + 1)[sample.queries]
        fits = draws < Split().fit / (Split().fit + Split().certify)
        yield sample.take(fits), sample.take(~fits)


def policies(models: ModelSet, routing: Routing) -> list[Policy]:
    return [choose_policy(*parts, routing, [None] * 3)[0] for parts in splits(models.held_out)]


def bargain(sample: Sample, stage: int, agreement: float) -> tuple[np.ndarray, float]:
    """Runs BARGAIN, which takes two models, and guarantees agreement with the larger one rather than accuracy."""
    small, large = sample.probabilities[:, stage], sample.largest_grades
    proxy, oracle = Proxy(verbose=False, max_workers=1), Oracle(verbose=False, max_workers=1)
    proxy.proxy_func = lambda row: (small[row].argmax(), small[row].max())
    oracle.oracle_func = lambda row, answer: (large[row] == answer, large[row])
    run = BARGAIN_A(proxy, oracle, target=agreement, delta=0.05, verbose=False)
    grades, asked = run.process(np.arange(len(sample)), return_oracle_usage=True)
    return np.array(grades), sample.costs[stage] + np.mean(asked)


def outcomes(models: ModelSet) -> Iterator[tuple[str, list[np.ndarray], float]]:
    """Yields each method's name, its grades for the unseen pairs under each split, and its mean cost."""
    unseen = models.unseen
    for stage, cost in enumerate(unseen.costs):
        yield f"stage {stage + 1} alone", [unseen.probabilities[:, stage].argmax(axis=1)], cost
    chosen = {name: policies(models, routing) for name, routing in POLICIES.items()} | {"released": [models.released]}
    for name, several in chosen.items():
        labelled = [label(each, unseen) for each in several]
        yield name, [each.grade for each in labelled], float(np.mean([each.cost for each in labelled]))
    for stage in (0, 1):
        grades, cost = bargain(unseen, stage, agreement=0.8)
        yield f"bargain, stage {stage + 1}", [grades], cost


def compare(model_sets: dict[str, ModelSet]) -> pd.DataFrame:
    plain = model_sets["plain"]
    truth, baseline = plain.unseen.grades, policies(plain, POLICIES["paper_tuned"])
    baseline_right = np.mean([label(policy, plain.unseen).grade == truth for policy in baseline], axis=0)
    rows = {}
    for name, models in model_sets.items():
        for policy, grades, cost in outcomes(models):
            lead = np.mean([each == truth for each in grades], axis=0) - baseline_right
            rows[name, policy] = {
                "ms": 1000 * cost * models.seconds,
                "cost": cost * models.seconds / plain.seconds,
                "accuracy": baseline_right.mean() + lead.mean(),
                "lead": lead.mean(),
                "+-": 1.96 * standard_error(lead, plain.unseen.queries),
                "lead, undistilled": lead[plain.undistilled].mean(),
                "kappa": np.mean([cohen_kappa_score(each, truth, weights="quadratic") for each in grades]),
            }
    table = pd.DataFrame(rows).T
    return table.assign(saving=table["cost"]["plain", "paper_tuned"] / table["cost"])


def rating_errors(models: ModelSet, ratings: np.ndarray, means: np.ndarray) -> dict[str, float]:
    """The RMSE of the expected rating. Each grade counts as the mean rating of the training labels with that grade."""
    held, unseen = models.held_out, models.unseen
    probabilities = {
        f"stages {stages}": fit_ensemble(held.probabilities[:, stages], held.grades)(unseen.probabilities[:, stages])
        for stages in ([0], [1], [2], [0, 1, 2])
    }
    probabilities["default"] = label(models.released, unseen).calibrated
    return {name: float(np.sqrt(np.mean((each @ means - ratings) ** 2))) for name, each in probabilities.items()}


def calibration(model_sets: dict[str, ModelSet]) -> pd.DataFrame:
    """ECE of the published confidence at each exit, under the first split."""
    rows = {}
    for name, models in model_sets.items():
        unseen = models.unseen
        bootstrap = Bootstrap(unseen.grades, unseen.queries, 5)
        for policy, routing in POLICIES.items():
            labelled = label(choose_policy(*next(splits(models.held_out)), routing, [None] * 3)[0], unseen)
            figures = describe(labelled, unseen, ["1", "2", "3"], bootstrap)
            exits = {e: f"{row['ece']:.3f} ({row['pairs']})" for e, row in figures["exits"].items() if row["pairs"]}
            rows[name, policy] = {
                "all": f"{figures['ece']:.3f}",
                "by grade": f"{figures['probabilities_ece']:.3f}",
                **exits,
            }
    return pd.DataFrame(rows).T.fillna("")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    arguments = parser.parse_args()
    truth = pd.read_parquet(arguments.data / "truth.parquet")
    work = arguments.work.absolute()
    projects = {name: build_project(arguments.data, work / name, labels) for name, labels in PROJECTS.items()}
    seconds = time_stages(projects, truth)
    model_sets = {name: score_model_set(settings, truth, seconds[name]) for name, settings in projects.items()}
    rated = pd.read_csv(arguments.data / "labels.csv", encoding="latin-1")["relevance"]
    means = rated.groupby(np.digitize(rated, projects["plain"].scale.cut_points)).mean().to_numpy()
    errors = {name: rating_errors(models, truth["relevance"].to_numpy(), means) for name, models in model_sets.items()}
    for table in (compare(model_sets), pd.DataFrame(errors), calibration(model_sets)):
        print(table.round(4).to_string(), end="\n\n")


if __name__ == "__main__":
    with user_facing():
        main()
