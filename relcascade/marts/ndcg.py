"""NDCG and its companions, by query and by day."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from relcascade.config.running import Metrics
from relcascade.marts.audit import corrected_ndcg
from relcascade.marts.dcg import dcg, discounts, expected_ideal_dcg
from relcascade.marts.lists import LIST
from relcascade.marts.sums import exact_sum, in_each_slice

_MEANS = ("ndcg", "expected_ndcg", "judged_share", "scaled_dcg", "defect_rate", "human_ndcg")
# Below this, an expected ideal is the rounding left over from labels that are surely irrelevant.
_NOTHING = 1e-9


def query_ndcg(lists: DataFrame, metrics: Metrics, gains: Sequence[float]) -> DataFrame:
    """One row per ranker, k and query. `ndcg` is null where no ranker showed anything relevant."""
    at_each_k = F.array(*(_at(k, gains, metrics.defect_grade) for k in sorted(set(metrics.k))))
    return lists.select(*LIST, "impressions", "slices", "slice_shares", F.inline(at_each_k))


def with_audit(by_query: DataFrame, audited: DataFrame | None) -> DataFrame:
    """Adds `audited` and `human_ndcg`, given `query_ndcg` on an audit's grades, if there is one."""
    if audited is None:
        return by_query.withColumns({"audited": F.lit(False), "human_ndcg": F.lit(None).cast("double")})
    human = audited.select(*LIST, "k", F.lit(True).alias("audited"), F.col("ndcg").alias("human_ndcg"))
    return by_query.join(human, [*LIST, "k"], "left").fillna(False, "audited")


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
    traffic = F.when(F.col("ndcg").isNotNull(), F.col("impressions"))
    return (
        in_each_slice(by_query)
        .groupBy("ranker", "k", "slice", "slice_value")
        .agg(
            F.count("*").alias("queries"),
            F.count_if(F.col("ndcg").isNull()).alias("null_queries"),
            F.try_divide(exact_sum(F.col("ndcg") * traffic), exact_sum(traffic)).alias("weighted_ndcg"),
            *(F.try_divide(exact_sum(F.col(name)), F.count(name)).alias(name) for name in _MEANS),
            F.count_if("audited").alias("audited_queries"),
            *corrected_ndcg(),
        )
    )
