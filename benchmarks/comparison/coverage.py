"""How often the corrected interval of a comparison covers people's difference on Home Depot, and what it saves.

    python -m benchmarks.comparison.coverage HOME_DEPOT_FOLDER

The judge is the stored probabilities of the 12-layer prototype, and truth.parquet stands in for the raters. Each trial
draws 2,315 queries with replacement, draws a sheet from them, and checks the interval against the mean human difference
of the original 2,315. "People alone" grade random whole queries until their interval is as narrow on average.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from relcascade.analysis.comparison.audit import Candidates, draw_queries
from relcascade.analysis.comparison.pairing import pair_sides, worst_losses
from relcascade.analysis.comparison.sides import SIDES, Sides
from relcascade.analysis.queries import Graded
from relcascade.config.running import Metrics
from relcascade.metrics.intervals import Estimate, corrected_mean, mean_of
from relcascade.scale import Scale
from relcascade.terminal import table

# Each challenger of the ranker `words` orders the same products by this column, lowest first.
CHALLENGERS = {"trigrams": "trigrams", "people's own order": "by_people", "the judge's own order": "by_judge"}


def home_depot_pairs(data: Path) -> pd.DataFrame:
    log = pd.read_parquet(data / "search_log.parquet").rename(columns={"search_term": "query", "sku": "product_id"})
    ranks = log.pivot_table("rank", ["query", "product_id"], "variant", "first").reset_index()
    judged = pd.read_parquet(data / "probabilities.parquet")[["query", "product_id", "stage_3"]]
    truth = pd.read_parquet(data / "truth.parquet")[["query", "product_id", "grade"]]
    pairs = ranks.astype({"product_id": str}).merge(judged.astype({"product_id": str}))
    pairs = pairs.merge(truth.astype({"product_id": str})).sort_values(["query", "words"], ignore_index=True)
    return pairs.assign(by_people=-pairs["grade"], by_judge=-np.stack(pairs["stage_3"]) @ np.arange(5))


def lists_of(pairs: pd.DataFrame, order: str) -> Graded:
    named = pairs[["query", "product_id"]].assign(locale="", normalized_query=pairs["query"])
    results = pd.concat(
        named.assign(ranker=side, position=pairs.groupby("query")[column].rank("first"), impressions=1.0, list_id=None)
        for side, column in zip(SIDES, ("words", order), strict=True)
    ).dropna(subset="position")
    grades = np.stack(pairs["stage_3"]).argmax(axis=1)
    labels = named.assign(grade=grades, probabilities=pairs["stage_3"], decided_by="judge", product_text="")
    return Graded(*(pa.Table.from_pandas(rows, preserve_index=False) for rows in (results, labels)))


def query_figures(pairs: pd.DataFrame, order: str) -> pd.DataFrame:
    """Each query's `difference` by the judge, its `predicted` and `human` ones, its `deviation` and its `size`."""
    lists, scale, grades = lists_of(pairs, order), Scale(), pairs["grade"].to_numpy()
    sides, by_people = (
        Sides.of_lists(each, SIDES, "", Metrics(), scale)
        for each in (lists, lists.regraded(grades, np.eye(scale.size)[grades]))
    )
    model, human = (pair_sides(each, partial(worst_losses, count=0)) for each in (sides, by_people))
    assert model
    assert human
    candidates = Candidates.of(sides, model)
    assert candidates
    return model.days.set_index("query_id").assign(
        human=human.sample["difference"].fillna(0),
        deviation=candidates.deviation,
        size=candidates.pairs.groupby("query_id").size(),
    )


def with_sheet(queries: pd.DataFrame, pairs: int, rng: np.random.Generator) -> tuple[Estimate, int]:
    """Returns one trial's corrected estimate, and the number of pairs that people graded."""
    rows = queries.sample(frac=1, replace=True, random_state=rng, ignore_index=True)
    chance = draw_queries(rows["deviation"].dropna(), rows["size"], pairs, rng)
    return corrected_mean(rows.assign(query_id=rows.index, chance=chance)), rows["size"][chance.index].sum()


def with_random_audit(queries: pd.DataFrame, pairs: int, rng: np.random.Generator) -> tuple[Estimate, int]:
    rows = queries.sample(frac=1, replace=True, random_state=rng, ignore_index=True)
    audited = rows[: round(pairs / queries["size"].mean())]
    chance = pd.Series(len(audited) / len(rows), audited.index)
    return corrected_mean(rows.assign(query_id=rows.index, chance=chance)), audited["size"].sum()


def coverage(intervals: list[Estimate], truth: float) -> tuple[float, float]:
    """The share of the intervals that cover the truth, and their mean half-width."""
    low, high = (np.array([each[end] for each in intervals], float) for end in ("low", "high"))
    return float(np.mean((low <= truth) & (truth <= high))), float(np.mean(high - low) / 2)


def pairs_alone(queries: pd.DataFrame, half_width: float, rng: np.random.Generator) -> float:
    """The pairs that people alone must grade for this half-width."""
    counts = np.geomspace(30, 5000, 12).astype(int)
    trials = ([mean_of(pd.Series(rng.choice(queries["human"], count))) for _ in range(100)] for count in counts)
    widths = [coverage(intervals, 0)[1] for intervals in trials]
    return float(np.exp(np.interp(-np.log(half_width), -np.log(widths), np.log(counts)))) * queries["size"].mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--trials", type=int, default=1000)
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    pairs = home_depot_pairs(arguments.data)
    for name, order in CHALLENGERS.items():
        queries = query_figures(pairs, order)
        truth, differing = queries["human"].mean(), queries["size"][queries["deviation"].notna()].sum() / len(pairs)
        draws = (queries["difference"].sample(frac=1, replace=True, random_state=rng) for _ in range(arguments.trials))
        print(
            f"\n{name} against words, on {len(queries):,} queries: people {truth:+.4f}, the judge "
            f"{queries['difference'].mean():+.4f}. The judge's own interval covers people's difference "
            f"{coverage(list(map(mean_of, draws)), truth)[0]:.1%} of the time."
        )
        rows = []
        for method, budget in [(with_sheet, 500), (with_sheet, 1000), (with_sheet, 2000), (with_random_audit, 1000)]:
            intervals, graded = zip(*(method(queries, budget, rng) for _ in range(arguments.trials)), strict=True)
            covered, width = coverage(list(intervals), truth)
            alone, used = pairs_alone(queries, width, rng), np.mean(graded)
            savings = (f"{1 - used / (alone * share):.0%}" for share in (1, differing))
            rows.append([method.__name__, f"{used:,.0f}", f"{covered:.1%}", f"{width:.4f}", f"{alone:,.0f}", *savings])
        names = ["method", "pairs", "covered", "half-width", "people alone", "saved", "saved if they skip equal lists"]
        print(table(names, rows))


if __name__ == "__main__":
    main()
