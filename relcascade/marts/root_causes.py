"""Each list's shortfall, split by cause."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from relcascade.marts.dcg import best_dcg, dcg, discounts
from relcascade.marts.lists import LIST


def root_causes(lists: DataFrame, k: int, gains: Sequence[float]) -> DataFrame:
    """One row per ranker and query. NDCG and its three causes are null where the ideal DCG is 0."""
    top = F.slice("served", 1, k)
    served, reordered = dcg(top["gain"], k), best_dcg(top["gain"], k)
    logged, pooled = dcg(F.col("logged"), k), dcg(F.col("pool.gain"), k)
    perfect = gains[-1] * sum(discounts(k))
    blamed = F.col("blamed")
    shown_above = F.slice("served", 1, blamed["position"])["product_id"]
    # A list that is merely short has nothing to blame, but may still lack a better product.
    already_shown = F.coalesce(shown_above, top["product_id"])
    better = F.get(
        F.filter(
            F.slice("pool", 1, k),
            lambda item: (
                ~F.array_contains(F.array_compact(already_shown), item["product_id"])
                & (item["gain"] > F.coalesce(blamed["gain"], F.lit(0.0)))
                & (served < pooled)
            ),
        ),
        0,
    )
    return lists.withColumn("blamed", _costliest(top)).select(
        *LIST,
        "impressions",
        F.lit(k).alias("k"),
        F.try_divide(served, pooled).alias("ndcg"),
        F.try_divide(reordered - served, pooled).alias("misordered"),
        F.try_divide(logged - reordered, pooled).alias("buried"),
        F.try_divide(pooled - logged, pooled).alias("missed_retrieval"),
        F.greatest((perfect - pooled) / perfect, F.lit(0.0)).alias("nothing_better_seen"),
        blamed["product_id"].alias("blamed_product_id"),
        blamed["decided_by"].alias("blamed_decided_by"),
        better["product_id"].alias("better_product_id"),
        better["decided_by"].alias("better_decided_by"),
    )


def _costliest(top: Column) -> Column:
    """The result that loses most discounted gain against the ideal list's at its place, or null."""

    def with_loss(item: Column, index: Column) -> Column:
        loss = (F.get("pool", index)["gain"] - item["gain"]) / F.log2(index + 2)
        return F.struct(loss.alias("loss"), (-index).alias("tie_break"), item.alias("item"))

    worst = F.array_max(F.transform(top, with_loss))
    return F.when(worst["loss"] > 0, worst["item"])
