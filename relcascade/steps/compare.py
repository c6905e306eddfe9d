"""Which of two rankers is better, or what became of one between two dates."""

from datetime import date
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from relcascade.errors import UserError
from relcascade.marts.comparison import paired_queries, split_change, verdict, worst_losses
from relcascade.marts.sums import estimate
from relcascade.steps.period import Period
from relcascade.warehouse.frames import few_rows, persisting
from relcascade.warehouse.published import QUERY_NDCG

_RESULTS_SHOWN = 3


def compare(period: Period, rankers: tuple[str, str], k: int | None, losses: int) -> dict[str, Any]:
    """The second ranker less the first. Given one ranker twice, the second of the period's two days less the first."""
    across_dates = rankers[0] == rankers[1]
    release, k = period.release(), period.cut_off(k)
    period.require_rankers(*rankers)
    rows = period.read(QUERY_NDCG).where(F.col("k") == k)

    def side(ranker: str, day: date) -> DataFrame:
        return rows.where((F.col("ranker") == ranker) & ((F.col("day") == F.lit(day)) | F.lit(not across_dates)))

    first, second = side(rankers[0], period.days[0]), side(rankers[1], period.days[-1])
    names = [f"{rankers[0]} on {day}" for day in period.days] if across_dates else list(rankers)
    with persisting() as keep:
        paired = keep(paired_queries(first, second, same_days=not across_dates))
        (figures,) = paired.agg(*verdict()).collect()
        worst = few_rows(worst_losses(paired, losses))
    difference = estimate(*figures["difference"])
    if not difference["queries"]:
        raise UserError(f"'{names[0]}' and '{names[1]}' have no graded query in common on {period}.")
    lists = [{**loss, "ranker": r, "day": day} for loss in worst for r, day in zip(rankers, loss["days"], strict=True)]
    shown = iter(period.top_results(lists, _RESULTS_SHOWN))
    low, high = difference["low"] or 0, difference["high"] or 0
    return {
        "sides": names,
        "days": str(period),
        "release": release,
        "k": k,
        **figures.asDict(),
        "difference": difference,
        "winner": names[1] if low > 0 else names[0] if high < 0 else None,
        "day_change": next(iter(few_rows(split_change(first, second))), None) if across_dates else None,
        "worst_losses": [loss | {"results": [next(shown), next(shown)]} for loss in worst],
    }
