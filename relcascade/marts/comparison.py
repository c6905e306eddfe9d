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
    worst = F.struct(F.col("second") - F.col("first"), "b.day")
    return both.groupBy(QUERY).agg(
        F.max("b.query").alias("query"),
        F.avg("first").alias("first"),
        F.avg("second").alias("second"),
        F.avg(F.col("second") - F.col("first")).alias("difference"),
        F.sum(F.col("a.impressions") + F.col("b.impressions")).alias("impressions"),
        F.min_by(F.array("a.day", "b.day"), worst).alias("days"),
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
