"""A comparison's verdict and figures."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from relcascade.analysis.comparison.audit import Candidates
from relcascade.analysis.comparison.pairing import MEANS, pair_sides, worst_losses
from relcascade.analysis.comparison.sheet import blank_sheet, sheet_grades
from relcascade.analysis.comparison.sides import OTHER_METRICS, SIDES, Sides
from relcascade.analysis.comparison.verdict import verdict_figures
from relcascade.analysis.comparison.wording import describe_comparison
from relcascade.analysis.queries import query_ids
from relcascade.cascade.bounds import MIN_AUDITED
from relcascade.errors import UserError
from relcascade.formats.ranked import Source
from relcascade.metrics.lists import QUERY

_PLACES_SHOWN = 4


class Comparison:
    """The second side measured against the first. Printing it gives the text of `relcascade compare`.

    `figures` holds what `relcascade compare --json` prints.
    """

    def __init__(self, sides: Sides, losses: int, audit: Source | None = None) -> None:
        grades = None if audit is None else sheet_grades(sides, audit)
        if (pairing := pair_sides(sides, partial(worst_losses, count=losses))) is None:
            raise UserError(
                f"'{sides.names[0]}' and '{sides.names[1]}' have no query in common with a result above the lowest "
                "grade, so NDCG can't compare them. Check their queries and titles, or compare more of them."
            )
        self._sides, self._pairing = sides, pairing
        sums = pairing.totals.loc["sum"]
        means = sums / pairing.totals.loc["count"]
        self.figures: dict[str, Any] = _without_nan(
            {
                **verdict_figures(sides, pairing, grades),
                "weighted_ndcg": {s: sums[f"weighted_{s}"] / (sums[f"weight_{s}"] or float("nan")) for s in SIDES},
                **{name: {side: means[f"{name}_{side}"] for side in SIDES} for name in OTHER_METRICS},
                **{f"only_{side}": _unmatched(pairing.totals, side) for side in SIDES},
                "overlap": self._overlap(),
                "day_change": None,
                "worst_losses": [self._loss(*each) for each in pairing.worst.to_dict("index").items()],
            }
        )

    def __repr__(self) -> str:
        return describe_comparison(self.figures)

    @property
    def is_worse(self) -> bool:
        """Whether the second side is shown to be worse. If an audit stands for all the days, its interval decides."""
        return self.figures["winner"] == self._sides.names[0]

    @property
    def queries(self) -> pd.DataFrame:
        """One row for each query, from the worst loss to the best win. `first` and `second` are the sides' NDCG."""
        rows = self._pairing.sample.sort_values(["difference", *QUERY], ignore_index=True)
        return rows[["query", "locale", *MEANS]].astype({"query": object, "locale": object})

    def sheet(self, pairs: int = 1000, seed: int = 0) -> pd.DataFrame:
        """About this many pairs for people to grade. With its column `grade` filled in, it serves as the `audit`.

        It has no rows if the sides show the same top k for every query.
        """
        sides, candidates = self._sides, Candidates.of(self._sides, self._pairing)
        differing = len(candidates.deviation) if candidates else 0
        if sides.sample_share < 1 and differing < MIN_AUDITED:
            raise UserError("Too few differing queries of these days fit in memory for a sheet. Compare fewer days.")
        return blank_sheet(sides, candidates.draw(pairs, seed)) if candidates and differing else pd.DataFrame()

    def _overlap(self) -> dict[str, Any]:
        """How alike the commonest lists are, on the sampled queries of the latest day that the sides have in common."""
        sides, days, sample = self._sides, self._pairing.days, self._pairing.sample
        last = int(days["day"].max())
        sample = sample[sample.index.isin(days.loc[days["day"] == last, "query_id"])]
        graded = {day: sides.graded(day, frozenset(sample["normalized_query"])) for day in set(sides.days_of(last))}
        tops = []
        for day, ranker in zip(sides.days_of(last), sides.rankers, strict=True):
            top = graded[day].typical(ranker, sides.k)
            tops.append(pd.Series(top["product_id"].to_numpy()).groupby(query_ids(top)).agg(list).to_dict())
        stored = np.intersect1d(sample.index, query_ids(graded[last].results))
        lists = [[top.get(query, []) for top in tops] for query in stored]
        shared = [len({*a} & {*b}) / max(len({*a}), len({*b})) if a or b else 1 for a, b in lists]
        same = pd.Series([a == b for a, b in lists], dtype=float)
        return {
            "queries": len(lists),
            "shared_products": pd.Series(shared, dtype=float).mean(),
            "same_lists": same.mean(),
        }

    def _loss(self, query_id: int, row: Mapping[str, Any]) -> dict[str, Any]:
        """A query's figures, and the results of its worst day at the places where the lists differ most in grade."""
        sides, days = self._sides, self._sides.days_of(row["day"])
        texts = frozenset(self._pairing.worst["normalized_query"])
        lists = [
            {each["position"]: each for each in sides.graded(day, texts).top_results(ranker, query_id, sides.k)}
            for day, ranker in zip(days, sides.rankers, strict=True)
        ]

        def at(place: int, name: str) -> list[Any]:
            return [each.get(place, {}).get(name) for each in lists]

        differing = [place for place in range(1, sides.k + 1) if len(set(at(place, "product_id"))) > 1]
        places = sorted(sorted(differing, key=lambda place: len(set(at(place, "grade"))) == 1)[:_PLACES_SHOWN])
        return {
            **{name: row[name] for name in (*QUERY, "query", *SIDES, "difference", "impressions")},
            "days": [sides.days[day] if sides.days else None for day in days],
            **{name: [row[f"{name}_{side}"] for side in SIDES] for name in OTHER_METRICS},
            "results": [[each[place] for place in places if place in each] for each in lists],
        }


def _unmatched(totals: pd.DataFrame, side: str) -> dict[str, Any]:
    alone, traffic = totals[f"unmatched_{side}"], totals[f"impressions_{side}"]["sum"]
    return {"queries": int(alone["count"]), "impressions": alone["sum"], "traffic_share": alone["sum"] / (traffic or 1)}


def _without_nan(value: Any) -> Any:
    """JSON has no NaN, and no type for numpy's numbers."""
    if isinstance(value, dict):
        return {name: _without_nan(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(_without_nan, value))
    return (None if pd.isna(value) else float(value)) if isinstance(value, float) else value
