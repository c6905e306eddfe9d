"""Cost and accuracy of routing policies on Home Depot, beside the paper's rule and the `bargain` package.

python -m benchmarks.cascade --data ../shared/data/homedepot --work FOLDER
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from BARGAIN import BARGAIN_A, Oracle, Proxy
from sklearn.metrics import cohen_kappa_score

from benchmarks.ladders import Ladder, score_ladder, time_stages, train_ladders
from relcascade.cascade.bounds import standard_error
from relcascade.cascade.choice import choose_policy
from relcascade.cascade.figures import Bootstrap, describe
from relcascade.cascade.fitting import fit_pool
from relcascade.cascade.folds import Labelled, label
from relcascade.cascade.policy import Policy
from relcascade.cascade.sample import Sample
from relcascade.config.data import Split
from relcascade.config.stages import Routing
from relcascade.steps.entry import user_facing

SPLITS = 10
POLICIES = {
    "paper_fixed": Routing(policy="paper_fixed"),
    "paper_tuned": Routing(policy="paper_tuned"),
    "default": Routing(),
}


def splits(sample: Sample) -> Iterator[tuple[Sample, Sample]]:
    """Seeded ways to share the held-out queries between fitting and certifying."""
    for seed in range(SPLITS):
        draws = np.random.default_rng(seed).random(sample.queries.max() + 1)[sample.queries]
        fits = draws < Split().fit / (Split().fit + Split().certify)
        yield sample.take(fits), sample.take(~fits)


def policies(ladder: Ladder, routing: Routing) -> list[Policy]:
    return [choose_policy(*parts, routing, [None] * 3)[0] for parts in splits(ladder.held_out)]


def bargain(sample: Sample, stage: int, agreement: float) -> tuple[np.ndarray, float]:
    """It takes two models, and promises agreement with the larger in place of accuracy."""
    small, large = sample.probabilities[:, stage], sample.largest_grades
    proxy, oracle = Proxy(verbose=False, max_workers=1), Oracle(verbose=False, max_workers=1)
    proxy.proxy_func = lambda row: (small[row].argmax(), small[row].max())
    oracle.oracle_func = lambda row, answer: (large[row] == answer, large[row])
    run = BARGAIN_A(proxy, oracle, target=agreement, delta=0.05, verbose=False)
    grades, asked = run.process(np.arange(len(sample)), return_oracle_usage=True)
    return np.array(grades), sample.costs[stage] + np.mean(asked)


def with_median(labelled: Labelled, sample: Sample) -> Labelled:
    median = np.median(sample.probabilities.argmax(axis=2), axis=1).astype(int)
    return replace(labelled, grade=np.where(labelled.exit < 0, median, labelled.grade))


def outcomes(ladder: Ladder, half: float) -> Iterator[tuple[str, list[np.ndarray], float]]:
    """Each way to label the unseen pairs: its grades under each split, and its mean cost.

    `half` is half the seconds for a pair of the policy to beat.
    """
    unseen = ladder.unseen
    for stage, cost in enumerate(unseen.costs):
        yield f"stage {stage + 1} alone", [unseen.probabilities[:, stage].argmax(axis=1)], cost
    chosen = {policy: policies(ladder, routing) for policy, routing in POLICIES.items()}
    chosen["budget of half"] = policies(ladder, Routing(cost_budget=half / ladder.seconds))
    labelled = {policy: [label(each, unseen) for each in several] for policy, several in chosen.items()}
    labelled["paper_fixed, median"] = [with_median(each, unseen) for each in labelled["paper_fixed"]]
    for policy, several in labelled.items():
        yield policy, [each.grade for each in several], float(np.mean([each.cost for each in several]))
    for stage in (0, 1):
        for agreement in (0.8, 0.9):
            grades, cost = bargain(unseen, stage, agreement)
            yield f"bargain, stage {stage + 1}, {agreement:.0%}", [grades], cost


def compare(ladders: dict[str, Ladder]) -> pd.DataFrame:
    plain = ladders["plain"]
    truth, baseline = plain.unseen.grades, policies(plain, POLICIES["paper_tuned"])
    baseline_right = np.mean([label(policy, plain.unseen).grade == truth for policy in baseline], axis=0)
    half = float(np.mean([label(policy, plain.held_out).cost for policy in baseline])) * plain.seconds / 2
    rows = {}
    for name, ladder in ladders.items():
        for policy, grades, cost in outcomes(ladder, half):
            lead = np.mean([each == truth for each in grades], axis=0) - baseline_right
            rows[name, policy] = {
                "ms": 1000 * cost * ladder.seconds,
                "cost": cost * ladder.seconds / plain.seconds,
                "accuracy": baseline_right.mean() + lead.mean(),
                "lead": lead.mean(),
                "+-": 1.96 * standard_error(lead, plain.unseen.queries),
                "kappa": np.mean([cohen_kappa_score(each, truth, weights="quadratic") for each in grades]),
            }
    table = pd.DataFrame(rows).T
    return table.assign(saving=table["cost"]["plain", "paper_tuned"] / table["cost"])


def rating_errors(ladder: Ladder, ratings: np.ndarray, means: np.ndarray) -> dict[str, float]:
    """RMSE of the expected rating, where a grade stands for the mean rating of its training labels."""
    held, unseen = ladder.held_out, ladder.unseen
    chances = {
        f"stages {stages}": fit_pool(held.probabilities[:, stages], held.grades)(unseen.probabilities[:, stages])
        for stages in ([0], [1], [2], [0, 1, 2])
    }
    chances["default"] = label(policies(ladder, Routing())[0], unseen).calibrated
    return {name: float(np.sqrt(np.mean((chance @ means - ratings) ** 2))) for name, chance in chances.items()}


def calibration(ladders: dict[str, Ladder]) -> pd.DataFrame:
    """ECE of the published confidence at each exit, under the first split."""
    rows = {}
    for name, ladder in ladders.items():
        unseen = ladder.unseen
        bootstrap = Bootstrap(unseen.grades, unseen.queries, 5)
        for policy, routing in POLICIES.items():
            labelled = label(choose_policy(*next(splits(ladder.held_out)), routing, [None] * 3)[0], unseen)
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
    projects = train_ladders(arguments.data, arguments.work.absolute())
    seconds = time_stages(projects, truth)
    ladders = {name: score_ladder(settings, truth, seconds[name]) for name, settings in projects.items()}
    rated = pd.read_csv(arguments.data / "labels.csv", encoding="latin-1")["relevance"]
    means = rated.groupby(np.digitize(rated, projects["plain"].scale.cut_points)).mean().to_numpy()
    errors = {name: rating_errors(ladder, truth["relevance"].to_numpy(), means) for name, ladder in ladders.items()}
    for table in (compare(ladders), pd.DataFrame(errors), calibration(ladders)):
        print(table.round(4).to_string(), end="\n\n")


if __name__ == "__main__":
    with user_facing():
        main()
