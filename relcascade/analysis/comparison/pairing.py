"""Sets each query's figures on the two sides against each other."""

from collections.abc import Callable
from typing import NamedTuple

import pandas as pd
import pyarrow as pa

from relcascade.analysis.comparison.sides import OTHER_METRICS, SIDES, Sides
from relcascade.analysis.queries import query_ids
from relcascade.metrics.lists import QUERY
from relcascade.metrics.ranking import LEAST_JUDGED_SHARE

TIE = 1e-9
_TEXTS = ["query", *QUERY]
MEANS = [*SIDES, "difference", *(f"{name}_{side}" for name in OTHER_METRICS for side in SIDES)]
_SUMS = [f"{name}_{side}" for name in ("impressions", "unmatched", "weight", "weighted") for side in SIDES]


def paired_days(measured: pa.Table, rankers: tuple[str, str]) -> pd.DataFrame:
    """One row for each query and day, with both sides' figures. Across dates, a query has one row, for day 1.

    Across dates both lists are held to the better of the two days' ideals. Otherwise a ranker that lost its best
    products would lose nothing, since its ideal would fall with it. `first`, `second` and `difference` are null where
    that ideal is 0, where most of a list lacks labels on one of two dates, or where only one side has the query.
    `unmatched` is that side's traffic in the last case.
    """
    across_dates = rankers[0] == rankers[1]
    rows = measured.drop_columns(_TEXTS).to_pandas(strings_to_categorical=True).assign(query_id=query_ids(measured))
    sides = [rows[rows["day"] == day].assign(day=1) for day in (0, 1)] if across_dates else [rows, rows]
    first, second = (side[side["ranker"] == name] for side, name in zip(sides, rankers, strict=True))
    pairs = first.merge(second, "outer", ["query_id", "day"], suffixes=("_first", "_second"), indicator="sides")
    common = pairs["sides"] == "both"
    ideal = pairs[["ideal_dcg_first", "ideal_dcg_second"]].max(axis=1)
    if across_dates:
        ideal = ideal.mask(pairs[["judged_share_first", "judged_share_second"]].min(axis=1) < LEAST_JUDGED_SHARE)
    for side in SIDES:
        pairs[side] = pairs[f"dcg_{side}"] / ideal.where(common & (ideal > 0))
        pairs[f"unmatched_{side}"] = pairs[f"impressions_{side}"].mask(common)
        pairs[f"weight_{side}"] = pairs[f"impressions_{side}"].where(pairs[side].notna())
        pairs[f"weighted_{side}"] = pairs[f"weight_{side}"] * pairs[side]
    for columns in ([f"{name}_{side}" for side in SIDES] for name in OTHER_METRICS):
        pairs.loc[pairs[columns].isna().any(axis=1), columns] = float("nan")
    pairs["difference"] = pairs["second"] - pairs["first"]
    # The probabilities predict people better than the grades do, but each day's figure has that day's own ideal.
    expected = pairs["expected_ndcg_second"] - pairs["expected_ndcg_first"]
    pairs["predicted"] = pairs["difference"].fillna(0).where(expected.notna()) if across_dates else expected
    pairs["human"] = float("nan")
    if "audited" in rows and not across_dates:
        audited = pairs["audited_first"].eq(True) & pairs["audited_second"].eq(True)
        pairs["human"] = (pairs["human_ndcg_second"] - pairs["human_ndcg_first"]).fillna(0).where(audited)
    return pairs


def paired_queries(pairs: pd.DataFrame) -> pd.DataFrame:
    """From `paired_days`, one row for each query: its means and sums over the days, and the `day` of its worst loss."""
    by_query = pairs.groupby("query_id")
    worst_day = pairs.sort_values(["difference", "day"]).groupby("query_id")["day"].first()
    return pd.concat([by_query[MEANS].mean(), by_query[_SUMS].sum(min_count=1), worst_day], axis=1)


class Pairing(NamedTuple):
    """What a comparison keeps of `paired_queries`. Only `days` grows with the number of queries."""

    totals: pd.DataFrame  # The `sum` and the `count` of each column.
    days: pd.DataFrame  # `query_id`, `day`, `difference`, `predicted` and `human`, where both sides have the query.
    sample: pd.DataFrame  # A random `sample_share` of the queries, or all of them, with their text.
    worst: pd.DataFrame  # The second side's worst losses, with their text.


def pair_sides(sides: Sides, keep_worst: Callable[[pd.DataFrame], pd.DataFrame]) -> Pairing | None:
    """`keep_worst` picks a few rows of `paired_queries`. Returns None if no query has an NDCG on both sides."""
    parts = []
    for measured in sides.measured():
        pairs = paired_days(measured, sides.rankers)
        queries = paired_queries(pairs)
        texts = measured.select(_TEXTS).to_pandas(types_mapper=pd.ArrowDtype).set_axis(query_ids(measured))
        named = queries.join(texts[~texts.index.duplicated(keep="last")])
        named["impressions"] = named["weight_first"] + named["weight_second"]
        parts.append(
            Pairing(
                queries.agg(["sum", "count"]),
                pairs.loc[pairs["sides"] == "both", ["query_id", "day", "difference", "predicted", "human"]],
                named[named.index <= sides.sample_share * 2.0**64],
                keep_worst(named),
            )
        )
    if not parts:
        return None
    totals, days, sample, worst = (pd.concat(frames) for frames in zip(*parts, strict=True))
    pairing = Pairing(totals.groupby(level=0).sum(), days.reset_index(drop=True), sample, keep_worst(worst))
    return pairing if pairing.totals["difference"]["count"] else None


def worst_losses(queries: pd.DataFrame, count: int) -> pd.DataFrame:
    losses = queries[queries["difference"] < -TIE].nsmallest(count, "difference", keep="all")
    return losses.sort_values(["difference", "impressions", *QUERY], ascending=[True, False, True, True])[:count]
