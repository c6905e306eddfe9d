"""Whether a feature knows something about relevance that the ranker does not use."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from relcascade.marts.comparison import QUERY
from relcascade.marts.dcg import dcg
from relcascade.marts.sums import moments
from relcascade.warehouse.inputs import query_draw

# Of the feature's rank in a list, against the ranker's. On a tie the smaller wins.
WEIGHTS = (0.0, 0.25, -0.25, 0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 8.0, -8.0)
BLENDS = ("blended", "shuffled")
_LIST = ["ranker", *QUERY]


def _rank(value: Column) -> Column:
    """In the list, from 0 to 1. Ties share their mean rank, and a missing value stands in the middle."""
    ordered = Window.partitionBy(_LIST).orderBy(value.asc_nulls_last())
    below, up_to = F.rank().over(ordered) - 1, F.count(value).over(ordered)
    rank = F.try_divide(below + up_to, 2 * F.count(value).over(Window.partitionBy(_LIST)))
    return F.when(value.isNotNull(), rank).otherwise(0.5)


def blended_lists(results: DataFrame, k: int) -> DataFrame:
    """One row per ranker and query, from one list of each with `value`, `gain`, `soft_grade` and `ideal_dcg`.

    `blended` holds the NDCG that each of the `WEIGHTS` would win; `shuffled`, the same with the list's values dealt
    out at random. `agreement` is Spearman's correlation, null where either side is constant.
    """
    value, label = F.col("value"), F.col("soft_grade")
    both = value.isNotNull() & label.isNotNull()
    ranked = results.withColumns(
        {
            "own": 1 - _rank(F.col("position")),
            "feature": _rank(value),
            "x": F.when(both, _rank(F.when(both, value))),
            "y": F.when(both, _rank(F.when(both, label))),
        }
    )
    lists = ranked.groupBy(_LIST).agg(
        F.count("*").alias("results"),
        F.count(value).alias("covered"),
        F.try_divide(F.covar_pop("x", "y"), F.stddev_pop("x") * F.stddev_pop("y")).alias("agreement"),
        F.max("ideal_dcg").alias("ideal_dcg"),
        F.sort_array(F.collect_list(F.struct("position", "own", "gain", "feature"))).alias("items"),
        F.sort_array(F.collect_list(F.struct(F.xxhash64(*QUERY, "position", "product_id"), "feature"))).alias("dealt"),
    )

    def ndcg_won(features: Column) -> Column:
        def at(weight: Column) -> Column:
            def rescored(item: Column, feature: Column) -> Column:
                return F.struct(-(item["own"] + weight * feature), item["position"], item["gain"].alias("gain"))

            reordered = F.slice(F.sort_array(F.zip_with("items", features, rescored)), 1, k)
            return (dcg(reordered["gain"], k) - F.col("served")) / F.col("ideal_dcg")

        return F.when(F.col("ideal_dcg") > 0, F.transform(F.lit(list(WEIGHTS)), at))

    return lists.withColumn("served", dcg(F.slice("items", 1, k)["gain"], k)).select(
        *_LIST,
        "results",
        "covered",
        "agreement",
        (query_draw("features") < 0.5).cast("int").alias("half"),
        ndcg_won(F.col("items.feature")).alias("blended"),
        ndcg_won(F.col("dealt.feature")).alias("shuffled"),
    )


def feature_report(lists: DataFrame) -> DataFrame:
    """One row per ranker. Each half of the queries is judged at the weight that was best on the other half."""

    def best(blend: str, half: int) -> Column:
        means = (F.avg(F.when(F.col("half") == half, F.col(blend)[place])) for place in range(len(WEIGHTS)))
        options = (F.struct(mean.alias("mean"), F.lit(-place).alias("place")) for place, mean in enumerate(means))
        return -F.greatest(*options)["place"]

    chosen = lists.groupBy("ranker").agg(
        *(F.array(best(blend, 1), best(blend, 0)).alias(f"{blend}_places") for blend in BLENDS)
    )
    won = {blend: F.get(blend, F.get(f"{blend}_places", "half")) for blend in BLENDS}
    weights = F.transform(F.first("blended_places"), lambda place: F.get(F.lit(list(WEIGHTS)), place))
    return (
        lists.join(F.broadcast(chosen), "ranker", "inner")
        .groupBy("ranker")
        .agg(
            (F.sum("covered") / F.sum("results")).alias("coverage"),
            moments(F.col("agreement")).alias("agreement"),
            weights.alias("weights"),
            moments(won["blended"]).alias("ndcg_gain"),
            moments(won["shuffled"]).alias("shuffled_gain"),
        )
    )
