"""Corrects a comparison with people's grades, and draws the queries whose grades would help most."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from relcascade.analysis.comparison.pairing import TIE, Pairing, paired_days
from relcascade.analysis.comparison.sides import Sides
from relcascade.analysis.queries import Graded, query_ids
from relcascade.cascade.bounds import MIN_AUDITED
from relcascade.metrics.dcg import discount, grade_gains
from relcascade.metrics.ideal import Judgments
from relcascade.metrics.lists import QUERY, Lists, number_results

PAIR = [*QUERY, "product_id"]
# A sheet has more queries than a correction needs, so that a few blank cells do not spoil it.
_FEWEST_DRAWN = MIN_AUDITED + 10
# The draw doubts the model this much, so that a query of which the model is wrongly sure still has a fair chance.
_DOUBT = 0.2


class Audit(NamedTuple):
    rows: pd.DataFrame  # The rows for `corrected_mean`, with their `day`.
    queries: int  # How many queries people have graded completely.
    needed: int  # How many they must grade for a correction.


def imported_audit(pairing: Pairing) -> Audit:
    """Keeps the days that have an imported audit. On each of them, every query had the same chance."""
    rows = pairing.days[pairing.days["predicted"].notna()]
    rows = rows[rows["day"].isin(rows.loc[rows["human"].notna(), "day"].unique())]
    audited = rows["human"].notna()
    chance = audited.groupby(rows["day"]).transform("mean").where(audited)
    return Audit(rows.assign(chance=chance), rows.loc[audited, "query_id"].nunique(), MIN_AUDITED)


def sheet_audit(sides: Sides, pairing: Pairing, grades: pd.DataFrame) -> Audit:
    """`grades` has a row for each graded `PAIR`, with its `grade`, its `chance`, and the number of queries `drawn`.

    A sheet's queries come in random order, so those that people have finished are a random part of them.
    """
    grades = grades.assign(query_id=query_ids(pa.Table.from_pandas(grades[QUERY])))
    days = dict(_lists_by_day(sides, grades.set_index("query_id")))
    rated = {
        day: each.labels.select(PAIR).to_pandas().merge(grades, "left", PAIR)["grade"] for day, each in days.items()
    }
    unfinished = [query_ids(days[day].labels)[each.isna()] for day, each in rated.items()]
    finished = grades[~grades["query_id"].isin(np.concatenate([np.empty(0, np.uint64), *unfinished]))]
    chance, drawn = finished.groupby("query_id")["chance"].first(), int(grades["drawn"].iloc[0])
    measured = []
    for day, each in days.items():
        human_grades = rated[day].fillna(0).to_numpy(int)
        lists = each.regraded(human_grades, np.eye(sides.scale.size)[human_grades]).only(chance.index)
        if len(lists.results):
            measured.append(lists.measure(sides.metrics, sides.scale, day))
    rows = pairing.days[pairing.days["predicted"].notna()].drop(columns="human")
    if not measured:
        return Audit(rows, 0, min(MIN_AUDITED, drawn))
    human = paired_days(pa.concat_tables(measured, promote_options="default"), sides.rankers)
    human = human[["query_id", "day"]].assign(
        human=human["difference"].fillna(0), chance=human["query_id"].map(chance) * len(chance) / drawn
    )
    return Audit(rows.merge(human, "left", ["query_id", "day"]), len(chance), min(MIN_AUDITED, drawn))


def _lists_by_day(sides: Sides, queries: pd.DataFrame) -> Iterator[tuple[int, Graded]]:
    """`queries` has `normalized_query`, and is indexed by query id."""
    for day in range(len(sides.days) or 1):
        lists = sides.graded(day, frozenset(queries["normalized_query"])).only(queries.index)
        if len(lists.labels):
            yield day, lists


def _stakes(sides: Sides, lists: Graded, day: int) -> pd.DataFrame:
    """One row for each label. Its `weight` is what a unit of its gain adds to the second side's lead in DCG,
    `variance` is that of its gain, and `ideal` is its query's expected ideal DCG."""
    chances = np.stack(lists.labels["probabilities"].to_numpy())
    chances = (1 - _DOUBT) * chances + _DOUBT / chances.shape[1]
    gains = grade_gains(sides.metrics, chances.shape[1])
    doubted = lists.labels.drop_columns("probabilities").append_column("probabilities", pa.array(list(chances)))
    judgments, shown = Judgments(lists.results, doubted, gains, sides.k), Lists(number_results(lists.results))
    rankers = lists.results["ranker"].to_numpy()[shown.row]
    first, second = (
        (rankers == name) & (day == side or not sides.across_dates) for side, name in enumerate(sides.rankers)
    )
    seen = (second.astype(float) - first) * shown.weight[shown.list] * shown.credit * discount(shown.place, sides.k)
    label, query = judgments.label_of_result[shown.row], judgments.query_of_result[shown.row]
    known, size = label >= 0, len(lists.labels)
    ideal = np.ones(size)
    ideal[label[known]] = judgments.expected_ideal_dcg(sides.k)[query[known]]
    stakes = lists.labels.select([*PAIR, "product_text"]).to_pandas()
    return stakes.assign(
        query_id=query_ids(lists.labels),
        day=1 if sides.across_dates else day,
        weight=np.bincount(label[known], seen[known], size),
        ideal=ideal,
        variance=chances @ gains**2 - (chances @ gains) ** 2,
    )


def _factor(worth: np.ndarray, cost: np.ndarray, budget: int) -> float:
    """The factor at which the chances `min(factor * worth, 1)` spend the budget, or make every chance 1."""
    order = np.argsort(-worth)
    worth, cost = worth[order], cost[order]
    # At the factor 1 / worth[n], the queries up to n are sure to be drawn. Between those factors, spending is linear.
    spent = cost.cumsum() + ((cost @ worth) - (cost * worth).cumsum()) / worth
    return float(np.interp(budget, np.append(0, spent), np.append(0, 1 / worth), right=np.inf))


def draw_queries(deviation: pd.Series, sizes: pd.Series, pairs: int, rng: np.random.Generator) -> pd.Series:
    """Draws whole queries that have about this many pairs, and returns their chances, in random order.

    For a given number of pairs, the variance is least if a query's chance goes with its deviation over the square root
    of its size.
    """
    deviation = deviation.sample(frac=1, random_state=rng)
    cost = sizes[deviation.index].to_numpy()
    worth = (deviation + deviation.mean() / 10).to_numpy() / np.sqrt(cost)
    factor = max(_factor(worth, cost, pairs), _factor(worth, np.ones(len(cost)), _FEWEST_DRAWN))
    chances = np.minimum(factor * worth, 1)
    # Systematic sampling gives each query exactly its chance, and a sheet of nearly fixed size.
    is_drawn = np.diff(np.floor(np.append(0, chances.cumsum()) + rng.random())) > 0
    return pd.Series(chances, deviation.index)[is_drawn].sample(frac=1, random_state=rng)


class Candidates(NamedTuple):
    """The queries on which the sides differ. On any other query they tie, whatever grades people would give."""

    pairs: pd.DataFrame  # Each `PAIR` with its `query_id`, `query` and `product_text`.
    deviation: pd.Series  # By query id, how far people's difference may be from the predicted one.
    share: float  # The chance that a query had to be looked at.

    @classmethod
    def of(cls, sides: Sides, pairing: Pairing) -> "Candidates | None":
        """Returns None if the sample has no labels."""
        days = pairing.days[pairing.days["predicted"].notna() & pairing.days["query_id"].isin(pairing.sample.index)]
        if not (by_day := [_stakes(sides, lists, day) for day, lists in _lists_by_day(sides, pairing.sample)]):
            return None
        every = pd.concat(by_day)
        stakes = every.merge(days[["query_id", "day"]], on=["query_id", "day"])
        stakes["weight"] /= stakes.groupby(["query_id", "day"])["ideal"].transform("max")
        pairs = stakes.groupby(["query_id", "product_id"]).agg({"weight": "sum", "variance": "mean"})
        variance = (pairs["weight"] ** 2 * pairs["variance"]).groupby("query_id").sum()
        by_query = days.groupby("query_id")["predicted"]
        # Across dates, equal lists differ if a label has changed. People must see those queries too.
        deviation = np.maximum(np.sqrt(variance) / by_query.size(), by_query.mean().abs()).dropna()
        distinct = every.drop_duplicates(["query_id", "product_id"], keep="last")[["query_id", *PAIR, "product_text"]]
        return cls(distinct.join(pairing.sample["query"], "query_id"), deviation[deviation > TIE], sides.sample_share)

    def draw(self, pairs: int, seed: int) -> pd.DataFrame:
        """The pairs of the drawn queries, each query's in random order, with `chance` and the number `drawn`."""
        rng = np.random.default_rng(seed)
        chances = draw_queries(self.deviation, self.pairs.groupby("query_id").size(), pairs, rng) * self.share
        shuffled = self.pairs[self.pairs["query_id"].isin(chances.index)].sample(frac=1, random_state=rng)
        return chances.rename("chance").reset_index().merge(shuffled, on="query_id").assign(drawn=len(chances))
