"""Each list's shortfall, split by cause, and its sums."""

import math
from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from relcascade.marts.dcg import best_dcg, dcg, discounts, total
from relcascade.marts.lists import LIST
from relcascade.marts.sums import exact_sum, in_each_slice
from relcascade.scale import Scale
from relcascade.warehouse.published import CAUSES

_SURE_CHANCE = 2 / 3


def root_causes(lists: DataFrame, k: int, gains: Sequence[float], scale: Scale) -> DataFrame:
    """One row per ranker and query. NDCG and its three causes are null where the ideal DCG is 0."""
    top = F.slice("served", 1, k)
    steps = [dcg(top["gain"], k), best_dcg(top["gain"], k), dcg(F.col("logged"), k), dcg(F.col("pool.gain"), k)]
    lists = lists.withColumns({"steps": F.array(*steps), "blamed": _costliest(top)})
    served, reordered, logged, pooled = (F.col("steps")[step] for step in range(4))
    lists = lists.withColumn("better", F.when(served < pooled, _better(top, k)))
    losses = {"misordered": reordered - served, "buried": logged - reordered, "missed_retrieval": pooled - logged}
    largest = F.greatest(*(F.struct(loss.alias("loss"), F.lit(name).alias("name")) for name, loss in losses.items()))
    nothing_good = F.get("pool", 0)["grade"] < scale.middle
    ndcg, perfect = F.try_divide(served, pooled), gains[-1] * sum(discounts(k))
    lost = F.col("impressions") * F.when(nothing_good, 1.0).otherwise(1 - ndcg)
    none_reach_the_middle = F.col("reaching")[math.ceil(scale.middle) - 1][0]
    swap_holds = _chance_above(F.col("better.probabilities"), F.col("blamed.probabilities"))
    chance = F.when(nothing_good, none_reach_the_middle).otherwise(swap_holds)
    details = {"product_id": "product_id", "text": "product_text", "decided_by": "decided_by"}
    return lists.select(
        *LIST,
        "impressions",
        "slices",
        "slice_shares",
        F.lit(k).alias("k"),
        ndcg.alias("ndcg"),
        lost.alias("traffic_lost"),
        F.when(nothing_good, "nothing_better_seen").when(served < pooled, largest["name"]).alias("cause"),
        *(F.try_divide(loss, pooled).alias(name) for name, loss in losses.items()),
        F.when(F.col("pool").isNotNull(), F.greatest(1 - pooled / perfect, F.lit(0.0))).alias("nothing_better_seen"),
        *(F.col(who)[field].alias(f"{who}_{name}") for who in ("blamed", "better") for name, field in details.items()),
        chance.alias("verdict_chance"),
        F.coalesce(chance < _SURE_CHANCE, F.col("blamed").isNotNull() & F.col("blamed.grade").isNull()).alias("unsure"),
    )


def _costliest(top: Column) -> Column:
    """The result that loses most discounted gain against the ideal list's at its place, or null."""

    def with_loss(item: Column, index: Column) -> Column:
        loss = (F.get("pool", index)["gain"] - item["gain"]) / F.log2(index + 2)
        return F.struct(loss.alias("loss"), (-index).alias("tie_break"), item.alias("item"))

    worst = F.array_max(F.transform(top, with_loss))
    return F.when(worst["loss"] > 0, worst["item"])


def _better(top: Column, k: int) -> Column:
    """The best product that was not shown above the blamed one. A list that is merely short has nothing to blame,
    but may still lack a product."""
    shown = F.array_compact(F.coalesce(F.slice("served", 1, "blamed.position")["product_id"], top["product_id"]))
    floor = F.coalesce("blamed.gain", F.lit(0.0))
    best = F.slice("pool", 1, k)
    return F.get(F.filter(best, lambda item: ~F.array_contains(shown, item["product_id"]) & (item["gain"] > floor)), 0)


def _chance_above(first: Column, second: Column) -> Column:
    """That the first label's grade is higher than the second's, if they err independently. Null without both."""
    terms = F.transform(first, lambda chance, grade: chance * total(F.slice(second, 1, grade)))
    return F.when(second.isNotNull(), total(terms))


def root_cause_totals(causes: DataFrame) -> DataFrame:
    """One row per ranker and slice value, one for all queries, and one per ranker and blamed product."""
    by_product = F.map_concat("slices", F.create_map(F.lit("blamed_product_id"), "blamed_product_id"))
    rows = in_each_slice(causes.withColumn("slices", by_product))
    rows = rows.where((F.col("slice") != "blamed_product_id") | F.col("slice_value").isNotNull())
    traffic, lost = F.col("impressions"), F.col("traffic_lost") * F.col("share")
    amounts = {"impressions": traffic, "traffic_lost": lost, "unsure_traffic_lost": F.when(F.col("unsure"), lost)}
    *of_ranking, nothing_good = CAUSES
    amounts |= {cause: F.when(F.col("cause") != nothing_good, traffic * F.col(cause)) for cause in of_ranking}
    amounts[nothing_good] = F.when(F.col("cause") == nothing_good, traffic)
    return rows.groupBy("ranker", "k", "slice", "slice_value").agg(
        F.count("*").alias("queries"),
        *(F.coalesce(exact_sum(amount), F.lit(0.0)).alias(name) for name, amount in amounts.items()),
    )
