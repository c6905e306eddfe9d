"""Compares two rankers, or one ranker on two dates, on the queries that both served."""

from collections.abc import Sequence
from datetime import date
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from relcascade.cascade.figures import Figures
from relcascade.errors import UserError
from relcascade.metrics.aggregates import estimate, format_interval, moments
from relcascade.metrics.lists import QUERY
from relcascade.tables.published import QUERY_NDCG
from relcascade.terminal import grade_name, number, printable, table
from relcascade.warehouse.frames import collect_dicts, persisting
from relcascade.warehouse.period import Period, measurement_change

OTHER_METRICS = ("mrr", "precision", "zero_result_rate")
_TIE = 1e-9

_RESULTS_SHOWN = 3

_TEXT_SHOWN = 80


def paired_queries(first: DataFrame, second: DataFrame, same_days: bool) -> DataFrame:
    """From two sets of `query_ndcg` rows, one row per query: its means over the days on which both sides have it.

    Across dates both lists are held to the better of the two days' ideals. Otherwise a ranker that lost its best
    products would lose nothing, since its ideal would fall with it. The NDCG figures are null where that ideal is 0,
    and all means are null if no day has both sides. `unmatched` is each side's traffic on the other days.
    """

    def side(rows: DataFrame, name: str) -> DataFrame:
        values = F.struct("day", "query", "dcg", "ideal_dcg", "impressions", *OTHER_METRICS)
        return rows.select(*QUERY, *["day"] * same_days, values.alias(name))

    rows = side(first, "a").join(side(second, "b"), [*QUERY, *["day"] * same_days], "full")
    common = F.col("a").isNotNull() & F.col("b").isNotNull()
    ideal = F.when(common, F.greatest("a.ideal_dcg", "b.ideal_dcg"))
    rows = rows.withColumns({"first": F.try_divide("a.dcg", ideal), "second": F.try_divide("b.dcg", ideal)})
    difference = F.col("second") - F.col("first")

    def sides(name: str) -> Column:
        on_both = F.col("a")[name].isNotNull() & F.col("b")[name].isNotNull()
        return F.array(*(F.avg(F.when(on_both, F.col(side)[name])) for side in "ab")).alias(name)

    return rows.groupBy(QUERY).agg(
        F.max("b.query").alias("query"),
        F.avg("first").alias("first"),
        F.avg("second").alias("second"),
        F.avg(difference).alias("difference"),
        F.sum(F.col("a.impressions") + F.col("b.impressions")).alias("impressions"),
        F.min_by(F.array("a.day", "b.day"), F.when(ideal > 0, F.struct(difference, "b.day"))).alias("days"),
        F.array(*(F.sum(F.when(~common, F.col(side)["impressions"])) for side in "ab")).alias("unmatched"),
        F.array(F.sum("a.impressions"), F.sum("b.impressions")).alias("traffic"),
        *map(sides, OTHER_METRICS),
    )


def verdict() -> list[Column]:
    """Returns the aggregates that sum up `paired_queries`. Wins and losses are counted for the second side."""
    difference = F.col("difference")

    def only_on(side: int) -> Column:
        traffic, alone = F.col("traffic")[side], F.col("unmatched")[side]
        total = F.coalesce(F.sum(alone), F.lit(0.0))
        share = F.coalesce(F.try_divide(total, F.sum(traffic)), F.lit(0.0))
        return F.struct(F.count(alone).alias("queries"), total.alias("impressions"), share.alias("traffic_share"))

    def means(name: str) -> Column:
        return F.struct(F.avg(F.col(name)[0]).alias("first"), F.avg(F.col(name)[1]).alias("second")).alias(name)

    return [
        F.avg("first").alias("first"),
        F.avg("second").alias("second"),
        moments(difference).alias("difference"),
        F.count_if(difference > _TIE).alias("wins"),
        F.count_if(difference < -_TIE).alias("losses"),
        F.count_if(F.abs(difference) <= _TIE).alias("ties"),
        *map(means, OTHER_METRICS),
        only_on(0).alias("only_first"),
        only_on(1).alias("only_second"),
    ]


def worst_losses(paired: DataFrame, count: int) -> DataFrame:
    losses = paired.where(F.col("difference") < -_TIE).drop("unmatched", "traffic")
    return losses.orderBy("difference", F.desc("impressions"), *QUERY).limit(count)


def split_change(before: DataFrame, after: DataFrame) -> DataFrame:
    """From two days of `query_ndcg` at one k, one row per ranker: its `change` of traffic-weighted NDCG, in parts.

    `on_common_queries` is what the queries of both days add, each at its mean share of traffic and against the
    better of its two ideals. `traffic_mix` is from queries that came, went, grew or shrank. `moved_ideals` is the
    rest: NDCG hides a change as far as the ideal moves with it.
    """

    def side(rows: DataFrame, name: str) -> DataFrame:
        return rows.select("ranker", *QUERY, F.struct("ndcg", "dcg", "ideal_dcg", "impressions").alias(name))

    def weighted(name: str, value: Column) -> Column:
        traffic = F.when(value.isNotNull(), F.col(name)["impressions"])
        return F.try_divide(F.sum(traffic * value), F.sum(traffic))

    ideal = F.greatest("before.ideal_dcg", "after.ideal_dcg")
    was, now = (F.try_divide(f"{name}.dcg", ideal) for name in ("before", "after"))
    moved = F.when(ideal > 0, F.coalesce(now - was, F.lit(0.0)))
    change = weighted("after", F.col("after.ndcg")) - weighted("before", F.col("before.ndcg"))
    held = weighted("after", now) - weighted("before", was)
    common = (weighted("before", moved) + weighted("after", moved)) / 2
    parts = {"change": change, "on_common_queries": common, "traffic_mix": held - common, "moved_ideals": change - held}
    both = side(before, "before").join(side(after, "after"), ["ranker", *QUERY], "full")
    return both.groupBy("ranker").agg(*(part.alias(name) for name, part in parts.items())).dropna()


def compare(period: Period, rankers: tuple[str, str], k: int | None, losses: int) -> dict[str, Any]:
    """Measures the second ranker against the first. Given one ranker twice, it compares the period's two days."""
    across_dates = rankers[0] == rankers[1]
    release, k = period.release(), period.cut_off(k)
    if across_dates and (change := measurement_change(period.warehouse, period.published[0], period.published[-1])):
        raise UserError(f"{change} between these days. Run `relcascade backfill` on the older one, then compare again.")
    period.require_rankers(*rankers)
    rows = period.read(QUERY_NDCG).where(F.col("k") == k)

    def side(ranker: str, day: date) -> DataFrame:
        return rows.where((F.col("ranker") == ranker) & ((F.col("day") == F.lit(day)) | F.lit(not across_dates)))

    first, second = side(rankers[0], period.days[0]), side(rankers[1], period.days[-1])
    names = [f"{rankers[0]} on {day}" for day in period.days] if across_dates else list(rankers)
    with persisting() as persist:
        paired = persist(paired_queries(first, second, same_days=not across_dates))
        (figures,) = paired.agg(*verdict()).collect()
        worst = collect_dicts(worst_losses(paired, losses))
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
        "grade_names": period.warehouse.settings.scale.names,
        **figures.asDict(recursive=True),
        "difference": difference,
        "winner": names[1] if low > 0 else names[0] if high < 0 else None,
        "day_change": next(iter(collect_dicts(split_change(first, second))), None) if across_dates else None,
        "worst_losses": [loss | {"results": [next(shown), next(shown)]} for loss in worst],
    }


def describe_change(parts: Figures) -> str:
    hidden = f", {parts['moved_ideals']:+.4f} as the ideal lists moved" if abs(parts["moved_ideals"]) >= 5e-5 else ""
    return (
        f"moved {parts['change']:+.4f}: {parts['on_common_queries']:+.4f} on common queries, "
        f"{parts['traffic_mix']:+.4f} from the mix of traffic{hidden}"
    )


def _result(result: Figures, names: Sequence[str]) -> str:
    grade = grade_name(result["grade"], names).ljust(max(map(len, names)))
    share = f" in {result['share']:.0%} of searches" if (result["share"] or 1) < 1 else ""
    return printable(f"{grade}  {(result['product_text'] or '')[:_TEXT_SHOWN]} [{result['product_id']}]{share}")


def describe_comparison(found: Figures) -> str:
    first, second = map(printable, found["sides"])
    lines = [
        f"NDCG@{found['k']} on {found['difference']['queries']:,} common queries, {found['days']}, "
        f"release {found['release']}:",
        f"  {first}: {found['first']:.4f}",
        f"  {second}: {found['second']:.4f}",
        f"Difference, with its 95% interval: {format_interval(found['difference'])}",
        f"{printable(found['winner'])} is better." if found["winner"] else "Neither is shown to be better.",
        f"{second} wins {found['wins']:,} queries, loses {found['losses']:,} and ties {found['ties']:,}.",
    ]
    lines += [
        f"{only['traffic_share']:.1%} of the traffic of {name}, in {only['queries']:,} queries, has no counterpart."
        for name, only in ((first, found["only_first"]), (second, found["only_second"]))
        if only["queries"]
    ] or ["Both sides have the same queries."]
    if found["only_first"]["queries"] or found["only_second"]["queries"]:
        lines.append("That traffic is left out. If the other side found nothing for it, log its empty searches too.")
    if change := found["day_change"]:
        lines.append(f"The whole day's NDCG by traffic {describe_change(change)}.")
    others = {
        "mrr": f"MRR@{found['k']}",
        "precision": f"Precision@{found['k']}",
        "zero_result_rate": "Zero-result rate",
    }
    cells = ([title, *(number(value, ".4f") for value in found[name].values())] for name, title in others.items())
    lines += ["", table(["On the common queries", *found["sides"]], cells)]
    if found["worst_losses"]:
        lines += ["", f"The worst losses of {second}, with the start of each side's commonest list:"]
    for loss in found["worst_losses"]:
        name = " ".join(filter(None, (repr(loss["query"]), printable(loss["locale"]))))
        lines += ["", f"{name}: {loss['first']:.3f} against {loss['second']:.3f}"]
        for side, results, empty in zip((first, second), loss["results"], loss["zero_result_rate"], strict=True):
            lines.append(f"  {side}" + (f" (found nothing in {empty:.0%} of searches)" if empty else ""))
            lines += [f"    {_result(each, found['grade_names'])}" for each in results]
    return "\n".join(lines)
