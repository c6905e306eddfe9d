"""Compares two rankers on published days, or one ranker on two dates, on the queries that both served."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from relcascade.analysis.comparison.result import Comparison
from relcascade.analysis.comparison.sides import MEASURED, Sides
from relcascade.analysis.queries import ROWS_IN_MEMORY, Graded, in_parts, query_ids
from relcascade.errors import UserError
from relcascade.formats.ranked import Source
from relcascade.metrics.lists import QUERY
from relcascade.metrics.ranking import LEAST_JUDGED_SHARE
from relcascade.tables.published import QUERY_NDCG
from relcascade.tables.working import RESULTS
from relcascade.warehouse.period import Period


def compare_published(
    period: Period, rankers: tuple[str, str], k: int | None, losses: int, audit: Source | None = None
) -> Comparison:
    """Measures the second ranker against the first. Given one ranker twice, it compares the period's two days."""
    sides = published_sides(period, rankers, k)
    comparison = Comparison(sides, losses, audit)
    if sides.across_dates:
        comparison.figures["day_change"] = next(iter(day_changes(period, sides.k, rankers)), None)
    return comparison


def _measured(period: Period, columns: Sequence[str], k: int, rankers: Sequence[str]) -> Iterator[pa.Table]:
    """Yields rows of `query_ndcg` in parts that hold whole queries, with the days numbered from 0."""
    rows = sum(row["queries"] for row in period.totals if row["k"] == k and row["ranker"] in rankers)
    for part in in_parts(period.scan(QUERY_NDCG, ["day", *columns], k=[k], ranker=rankers), rows):
        yield part.set_column(0, "day", pc.index_in(part["day"], pa.array(period.days)))


def published_sides(period: Period, rankers: tuple[str, str], k: int | None) -> Sides:
    across_dates = rankers[0] == rankers[1]
    release, k = period.release(), period.cut_off(k)
    if across_dates and (change := next(iter(period.breaks.values()), None)):
        raise UserError(f"{change} between these days. Run `relcascade backfill` on the older one, then compare again.")
    period.require_rankers(*rankers)

    @lru_cache(maxsize=2)
    def graded(day: int, queries: frozenset[str]) -> Graded:
        return Graded.published(period.only(period.days[day]), queries)

    return Sides(
        names=(f"{rankers[0]} on {period.days[0]}", f"{rankers[1]} on {period.days[-1]}") if across_dates else rankers,
        rankers=rankers,
        days=period.days,
        release=release,
        metrics=period.metrics.model_copy(update={"k": (k,)}),
        scale=period.settings.scale,
        identity=f"{' and '.join(sorted(set(rankers)))} on {period}, at k={k}",
        measured=lambda: _measured(period, [*MEASURED, "audited", "human_ndcg"], k, rankers),
        graded=graded,
        sample_share=min(ROWS_IN_MEMORY / max(period.size(RESULTS), 1), 1),
    )


def day_changes(two_days: Period, k: int, rankers: Sequence[str]) -> list[dict[str, Any]]:
    columns = ["ranker", *QUERY, "dcg", "ideal_dcg", "impressions", "judged_share"]
    return split_change(_measured(two_days, columns, k, rankers))


def split_change(parts: Iterable[pa.Table]) -> list[dict[str, Any]]:
    """From `query_ndcg` on the days 0 and 1, one row per ranker: its `change` of traffic-weighted NDCG, in parts.

    `on_common_queries` is what the queries of both days add, each at its mean share of traffic and against the
    better of its two ideals. `traffic_mix` is from queries that came, went, grew or shrank. `moved_ideals` is the
    rest: NDCG hides a change as far as the ideal moves with it.
    """
    sums = []
    for part in parts:
        rows = part.drop_columns(QUERY).to_pandas().assign(query_id=query_ids(part))
        apart = rows["day"].where(rows["judged_share"] < LEAST_JUDGED_SHARE, -1)  # Such a list has no counterpart.
        query = rows.groupby(["ranker", "query_id", apart]).ngroup()
        ideal = rows["ideal_dcg"].groupby(query).transform("max")
        held = rows["dcg"] / ideal
        moved = (held * (2 * rows["day"] - 1)).groupby(query).transform("sum") * query.duplicated(keep=False)
        values = pd.DataFrame({"ndcg": rows["dcg"] / rows["ideal_dcg"], "held": held, "moved": moved.where(ideal > 0)})
        terms = pd.concat({"sum": values, "traffic": values.notna()}, axis=1).mul(rows["impressions"], axis=0)
        sums.append(terms.groupby([rows["day"], rows["ranker"]]).sum())
    if not sums:
        return []
    totals = pd.concat(sums).groupby(level=["day", "ranker"]).sum()
    means = totals["sum"] / totals["traffic"]
    before, after = (means[means.index.get_level_values("day") == day].droplevel("day") for day in (0, 1))
    change, held, common = after["ndcg"] - before["ndcg"], after["held"] - before["held"], (after + before)["moved"] / 2
    split = {"change": change, "on_common_queries": common, "traffic_mix": held - common, "moved_ideals": change - held}
    return pd.DataFrame(split).dropna().reset_index().to_dict("records")
