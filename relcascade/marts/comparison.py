"""Two rankers, or one ranker on two dates, on the queries that both served."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from relcascade.marts.sums import moments

QUERY = ["locale", "normalized_query"]
_TIE = 1e-9


def paired_queries(first: DataFrame, second: DataFrame, same_days: bool) -> DataFrame:
    """From two sets of `query_ndcg` rows, one row per common query: its means over the days that it recurs on.

    Across dates both lists are held to the better of the two days' ideals. Otherwise a ranker that lost its best
    products would lose nothing, since its ideal would fall with it.
    """

    def side(rows: DataFrame, name: str) -> DataFrame:
        values = F.struct("day", "query", "dcg", "ideal_dcg", "impressions")
        return rows.select(*QUERY, *["day"] * same_days, values.alias(name))

    both = side(first, "a").join(side(second, "b"), [*QUERY, *["day"] * same_days], "inner")
    ideal = F.greatest("a.ideal_dcg", "b.ideal_dcg")
    both = both.where(ideal > 0).withColumns({"first": F.col("a.dcg") / ideal, "second": F.col("b.dcg") / ideal})
    widest = F.struct(F.abs(F.col("second") - F.col("first")), "b.day")
    return both.groupBy(QUERY).agg(
        F.max("b.query").alias("query"),
        F.avg("first").alias("first"),
        F.avg("second").alias("second"),
        F.avg(F.col("second") - F.col("first")).alias("difference"),
        F.sum(F.col("a.impressions") + F.col("b.impressions")).alias("impressions"),
        F.max_by(F.array("a.day", "b.day"), widest).alias("days"),
    )


def verdict() -> list[Column]:
    """Aggregates over `paired_queries`. Wins and losses are the second side's."""
    difference = F.col("difference")
    return [
        F.avg("first").alias("first"),
        F.avg("second").alias("second"),
        moments(difference).alias("difference"),
        F.count_if(difference > _TIE).alias("wins"),
        F.count_if(difference < -_TIE).alias("losses"),
        F.count_if(F.abs(difference) <= _TIE).alias("ties"),
    ]


def worst_losses(paired: DataFrame, count: int) -> DataFrame:
    return paired.where(F.col("difference") < -_TIE).orderBy("difference", F.desc("impressions"), *QUERY).limit(count)


def split_change(before: DataFrame, after: DataFrame) -> DataFrame:
    """From two days of `query_ndcg` at one k, one row per ranker: its change of traffic-weighted NDCG, in two parts.

    `on_common_queries` is the change that the queries of both days make, each at its mean share of traffic.
    `traffic_mix` is the rest: queries that came, went, grew or shrank.
    """

    def side(rows: DataFrame, name: str) -> DataFrame:
        graded = rows.where(F.col("ndcg").isNotNull())
        return graded.select("ranker", *QUERY, F.struct("ndcg", "impressions").alias(name))

    def weighted(name: str, value: Column) -> Column:
        return F.try_divide(F.sum(F.col(name)["impressions"] * value), F.sum(F.col(name)["impressions"]))

    moved = F.coalesce(F.col("after.ndcg") - F.col("before.ndcg"), F.lit(0.0))
    change = weighted("after", F.col("after.ndcg")) - weighted("before", F.col("before.ndcg"))
    common = (weighted("before", moved) + weighted("after", moved)) / 2
    both = side(before, "before").join(side(after, "after"), ["ranker", *QUERY], "full")
    parts = change.alias("change"), common.alias("on_common_queries"), (change - common).alias("traffic_mix")
    return both.groupBy("ranker").agg(*parts).where(F.col("change").isNotNull())
