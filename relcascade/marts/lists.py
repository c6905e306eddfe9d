"""Each ranker's graded list for a query, beside the best that the day offered for it."""

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from relcascade.marts.dcg import count_distribution, dot
from relcascade.marts.labels import PAIR

LIST = ["ranker", "locale", "query", "normalized_query"]


def graded_lists(results: DataFrame, labels: DataFrame, gains: Sequence[float], depth: int) -> DataFrame:
    """One row per ranker, locale and query. Arrays hold at most `depth` items.

    `served` is in order of position, with a null grade where a result has no label. `logged` is the
    ranker's gains from any position, best first. `pool` is the best products of all rankers, best first.
    `reaching` holds the pool's `count_distribution` for each grade from 1 up.
    """
    graded = labels.select(
        *PAIR,
        "grade",
        "decided_by",
        "probabilities",
        "product_text",
        F.get(F.array(*map(F.lit, gains)), "grade").alias("gain"),
        dot(F.col("probabilities"), gains).alias("expected_gain"),
    )
    shown = results.join(graded, PAIR, "left").fillna(0.0, ["gain", "expected_gain"])
    label = ("gain", "expected_gain", "product_id", "grade", "decided_by", "probabilities", "product_text")
    item = F.struct("position", *label)
    lists = shown.groupBy(LIST).agg(
        F.sort_array(F.collect_list(F.when(F.col("position") <= depth, item))).alias("served"),
        _best(F.col("gain"), depth).alias("logged"),
        F.max("impressions").alias("impressions"),
        F.min_by("slices", "position").alias("slices"),
        F.max_by("slice_shares", F.struct("impressions", -F.col("position"))).alias("slice_shares"),
    )
    # Sorted, so that a rerun adds the same numbers in the same order.
    probabilities = F.sort_array(F.collect_list("probabilities"))
    pools = graded.groupBy("locale", "query").agg(
        _best(F.struct(*label), depth).alias("pool"),
        F.array(*(count_distribution(probabilities, g, depth) for g in range(1, len(gains)))).alias("reaching"),
    )
    return lists.join(pools, ["locale", "query"], "left")


def _best(item: Column, depth: int) -> Column:
    return F.slice(F.sort_array(F.collect_list(item), asc=False), 1, depth)
