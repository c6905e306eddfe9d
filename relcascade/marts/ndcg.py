"""NDCG and its companions, by query and by day."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from relcascade.config import Metrics
from relcascade.marts.dcg import dcg, discounts, expected_ideal_dcg
from relcascade.marts.lists import LIST

_MEANS = ("ndcg", "expected_ndcg", "judged_share", "scaled_dcg", "defect_rate")
# Below this, an expected ideal is the rounding left over from labels that are surely irrelevant.
_NOTHING = 1e-9


def query_ndcg(lists: DataFrame, metrics: Metrics, gains: Sequence[float]) -> DataFrame:
    """One row per ranker, k and query. `ndcg` is null where no ranker showed anything relevant."""
    at_each_k = F.array(*(_at(k, gains, metrics.defect_grade) for k in sorted(set(metrics.k))))
    return lists.select(*LIST, "impressions", "slices", F.inline(at_each_k))


def _at(k: int, gains: Sequence[float], defect_grade: int) -> Column:
    top = F.slice("served", 1, k)
    judged = F.size(F.array_compact(top["grade"]))
    defects = F.size(F.filter(top["grade"], lambda grade: grade <= defect_grade))
    served, ideal = dcg(top["gain"], k), dcg(F.col("pool.gain"), k)
    expected_ideal = expected_ideal_dcg([F.col("reaching")[step] for step in range(len(gains) - 1)], gains, k)
    has_ideal = F.col("pool").isNotNull() & (expected_ideal > _NOTHING)
    return F.struct(
        F.lit(k).alias("k"),
        served.alias("dcg"),
        ideal.alias("ideal_dcg"),
        F.try_divide(served, ideal).alias("ndcg"),
        F.when(has_ideal, dcg(top["expected_gain"], k) / expected_ideal).alias("expected_ndcg"),
        (judged / F.size(top)).alias("judged_share"),
        (served / (gains[-1] * sum(discounts(k)))).alias("scaled_dcg"),
        F.try_divide(defects, judged).alias("defect_rate"),
    )


def daily_ndcg(by_query: DataFrame) -> DataFrame:
    """One row per ranker, k and slice value, and one for all queries. Means leave nulls out."""
    slices = F.map_concat(F.create_map(F.lit("all"), F.lit("all")), "slices")
    rows = by_query.select("*", F.explode(slices).alias("slice", "slice_value"))
    traffic = F.when(F.col("ndcg").isNotNull(), F.col("impressions"))
    return rows.groupBy("ranker", "k", "slice", "slice_value").agg(
        F.count("*").alias("queries"),
        F.count_if(F.col("ndcg").isNull()).alias("null_queries"),
        F.try_divide(_exact_sum(F.col("ndcg") * traffic), _exact_sum(traffic)).alias("weighted_ndcg"),
        *(F.try_divide(_exact_sum(F.col(name)), F.count(name)).alias(name) for name in _MEANS),
    )


def _exact_sum(value: Column) -> Column:
    """Decimals add up to the same in any order, so a rerun publishes the very same means."""
    return F.sum(value.cast("decimal(38,15)")).cast("double")
