"""Answers the report's first two questions: which ranker is ahead, and what changed since the day before."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import pandas as pd

from relcascade.analysis.comparison.pairing import pair_sides, worst_losses
from relcascade.analysis.comparison.published import day_changes, published_sides
from relcascade.analysis.comparison.verdict import verdict_figures
from relcascade.warehouse.frames import Rows
from relcascade.warehouse.period import Period

# A query has collapsed if its NDCG fell by this much from one day to the next, against the better of their ideals.
COLLAPSE = 0.3
COLLAPSES_KEPT = 5


def contests(period: Period, k: int, rankers: Sequence[str]) -> Rows:
    """Compares each ranker with the first, as `relcascade compare` does. A `verdict` is None without common queries."""
    found = []
    for ranker in rankers[1:]:
        sides = published_sides(period, (rankers[0], ranker), k)
        pairing = pair_sides(sides, partial(worst_losses, count=0))
        found.append({"rankers": sides.rankers, "verdict": pairing and verdict_figures(sides, pairing)})
    return found


def changes(two_days: Period, k: int, rankers: Sequence[str]) -> Rows:
    """Compares each ranker with itself on the day before, and finds the queries that collapsed."""
    splits, found = {row["ranker"]: row for row in day_changes(two_days, k, rankers)}, []
    for ranker in rankers:
        sides = published_sides(two_days, (ranker, ranker), k)
        row: dict[str, Any] = {
            "ranker": ranker,
            "split": splits.get(ranker),
            "verdict": None,
            "collapsed": 0,
            "worst": [],
        }
        if pairing := pair_sides(sides, _collapses):
            row["verdict"], row["worst"] = verdict_figures(sides, pairing), pairing.worst.to_dict("records")
            traffic = pairing.totals.loc["sum"]
            row["traffic_ratio"] = traffic["impressions_second"] / (traffic["impressions_first"] or math.nan)
            row["collapsed"] = int((pairing.days["difference"] <= -COLLAPSE).sum())
        found.append(row)
    return found


def _collapses(queries: pd.DataFrame) -> pd.DataFrame:
    """Keeps the collapses that cost the most searches."""
    fallen = queries[queries["difference"] <= -COLLAPSE]
    return fallen.assign(cost=-fallen["difference"] * fallen["weight_second"]).nlargest(COLLAPSES_KEPT, "cost")
