"""Aggregates the metrics and root causes of each query into those of the day."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from relcascade.metrics.aggregates import exact_sum, join_matching_nulls
from relcascade.metrics.audit import corrected_ndcg
from relcascade.tables.published import CAUSES, METRICS

_GROUP = ["ranker", "k", "slice", "slice_value"]


def with_audit(measured: DataFrame, audited: DataFrame | None) -> DataFrame:
    """Adds `audited` and `human_ndcg`, given the same metrics on an audit's grades, if there is one."""
    if audited is None:
        return measured.withColumns({"audited": F.lit(False), "human_ndcg": F.lit(None).cast("double")})
    key = [*_GROUP, "locale", "normalized_query"]
    human = audited.select(*key, F.lit(True).alias("audited"), F.col("ndcg").alias("human_ndcg"))
    return join_matching_nulls(measured, human, key).fillna(False, "audited")


def daily_ndcg(measured: DataFrame) -> DataFrame:
    """One row per ranker, k and slice value, and one for all queries. Means leave nulls out."""
    traffic = F.when(F.col("ndcg").isNotNull(), F.col("impressions"))
    means = [*(column.name for column in METRICS), "human_ndcg"]
    return measured.groupBy(_GROUP).agg(
        F.count("*").alias("queries"),
        F.count_if(F.col("ndcg").isNull()).alias("null_queries"),
        F.try_divide(exact_sum(F.col("ndcg") * traffic), exact_sum(traffic)).alias("weighted_ndcg"),
        *(F.try_divide(exact_sum(F.col(name)), F.count(name)).alias(name) for name in means),
        F.count_if("audited").alias("audited_queries"),
        *corrected_ndcg(),
    )


def root_cause_totals(causes: DataFrame) -> DataFrame:
    """One row per ranker and slice value, one for all queries, and one per ranker and blamed product."""
    blamed = causes.where("slice = 'all' AND blamed_product_id IS NOT NULL")
    by_product = blamed.withColumns({"slice": F.lit("blamed_product_id"), "slice_value": F.col("blamed_product_id")})
    traffic, lost = F.col("impressions"), F.col("traffic_lost")
    amounts = {"impressions": traffic, "traffic_lost": lost, "unsure_traffic_lost": F.when(F.col("unsure"), lost)}
    *of_ranking, nothing_good = CAUSES
    amounts |= {cause: F.when(F.col("cause") != nothing_good, traffic * F.col(cause)) for cause in of_ranking}
    amounts[nothing_good] = F.when(F.col("cause") == nothing_good, traffic)
    return (
        causes.union(by_product)
        .groupBy("ranker", "k", "slice", "slice_value")
        .agg(
            F.count("*").alias("queries"),
            *(F.coalesce(exact_sum(amount), F.lit(0.0)).alias(name) for name, amount in amounts.items()),
        )
    )
