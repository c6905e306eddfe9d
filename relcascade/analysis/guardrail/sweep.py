"""Sums up the results that each cut-off keeps, on Spark."""

import math
from datetime import date

from pyspark.sql import Column, DataFrame, Window, WindowSpec
from pyspark.sql import functions as F

from relcascade.metrics.defects import in_each_slice
from relcascade.metrics.lists import QUERY

GROUP = ["ranker", "slice", "slice_value"]
PERIODS = ("earlier", "later")
# These are summed over all the days.
_TOTALS = ("lists", "searches", "filled_searches", "revenue")
_QUANTILES = [*(step / 20 for step in range(1, 20)), 0.975, 0.99]


def cutoffs(results: DataFrame) -> DataFrame:
    """Lists the cut-offs to try for each ranker: one that keeps everything, and then quantiles of its `score`."""
    quantiles = F.percentile_approx("score", _QUANTILES, 100_000)
    above_all = F.filter(quantiles, lambda cutoff: cutoff > F.min("score"))
    candidates = F.array_distinct(F.concat(F.array(F.lit(-math.inf)), above_all))
    return results.where(F.col("score").isNotNull()).groupBy("ranker").agg(candidates.alias("cutoffs"))


def sweep(results: DataFrame, later_from: date, defect_grade: int) -> DataFrame:
    """One row per ranker, slice value and cut-off, with sums over the results that score at least that much.

    `results` has `score`, the chance of a `defect`, and `audit_grade` where a query was audited. A result without a
    score is kept, since no cut-off can judge it. So is the row that stands for the searches that found nothing.
    """
    later, is_shown = F.col("day") >= F.lit(later_from), F.col("position").isNotNull()
    score = F.coalesce(F.when(is_shown, F.col("score")), F.lit(math.inf))
    rows = in_each_slice(results.join(F.broadcast(cutoffs(results.where(~later & is_shown))), "ranker", "left"))
    rows = rows.withColumns({"cutoffs": F.coalesce("cutoffs", F.array(F.lit(-math.inf))), "score": score})
    rows = _with_searches(_with_best_results(rows.repartition(*QUERY)))
    kept = rows.withColumn("cutoff", F.explode(F.filter("cutoffs", lambda cutoff: cutoff <= F.col("score"))))
    residual = (F.col("audit_grade") <= defect_grade).cast("double") - F.col("defect")
    labelled = F.when(F.col("defect").isNotNull(), F.col("impressions"))

    def sums(condition: Column, value: Column) -> Column:
        values = {
            "weight": F.when(value.isNotNull(), labelled),
            "value": labelled * value,
            "products": (value.isNotNull() & F.col("best_of_product")).cast("int"),
            "days": (is_shown & F.col("best_of_day")).cast("int"),
        }
        return F.struct(*(F.sum(F.when(condition, each)).alias(name) for name, each in values.items()))

    totals = [F.sum(name).alias(name) for name in _TOTALS]
    by_query = kept.groupBy(*QUERY, *GROUP, "cutoff").agg(
        sums(~later, F.col("defect")).alias("earlier"),
        sums(later, F.col("defect")).alias("later"),
        sums(F.lit(True), residual).alias("audit"),
        *totals,
    )
    over_queries = (_over_queries(name).alias(name) for name in (*PERIODS, "audit"))
    return by_query.groupBy(*GROUP, "cutoff").agg(*over_queries, *totals)


def _best_first(*key: str | Column) -> WindowSpec:
    """Orders a query's results of one day as a falling cut-off would let them in."""
    order = F.col("position").isNull(), F.desc("score"), "position", "list_id", "product_id"
    return Window.partitionBy(*QUERY, *GROUP, "day", *key).orderBy(*order)


def _with_best_results(rows: DataFrame) -> DataFrame:
    """Marks the best-scoring result of each product and day. A cut-off removes those only by removing it."""
    ranks = {"best_of_day": _best_first(), "best_of_product": _best_first("product_id")}
    return rows.withColumns({name: F.row_number().over(window) == 1 for name, window in ranks.items()})


def _with_searches(rows: DataFrame) -> DataFrame:
    """Adds the `searches` of which each row is the best-scoring result, and its part of the query's `lists` that day.

    A list was shown as often as its most shown place. Where the log does not tell searches apart, several products
    share a place, and that count of the searches that keep a result is a lower bound.
    """
    is_empty = F.col("position").isNull()
    in_list = _best_first("list_id", is_empty)
    # The epsilon avoids 0/0 when a query has no impressions.
    rows = rows.withColumn("at_place", F.sum(F.col("impressions") + 1e-12).over(_best_first("list_id", "position")))
    rows = rows.withColumn("so_far", F.max("at_place").over(in_list))
    rows = rows.withColumn("searches", F.col("so_far") - F.lag("so_far", default=0.0).over(in_list))
    rows = rows.withColumn("filled_searches", F.when(~is_empty, F.col("searches")))
    of_query = F.sum("filled_searches").over(Window.partitionBy(*QUERY, *GROUP, "day"))
    return rows.withColumn("lists", F.col("filled_searches") / of_query)


def _over_queries(name: str) -> Column:
    weight, value = F.col(name)["weight"], F.col(name)["value"]
    rate = F.try_divide(value, weight)
    products = F.greatest(F.try_divide(F.col(name)["products"], F.col(name)["days"]), F.lit(1.0))
    terms = {
        "queries": (weight > 0).cast("int"),
        "weight": weight,
        "value": value,
        "weight_squared": weight**2,
        "value_squared": value**2,
        "cross": weight * value,
        "per_product": weight**2 / products,
        # Human grades vary around the probabilities, and more days of the same products don't average that out.
        "label_variance": weight**2 * rate * (1 - rate) / products,
    }
    return F.struct(*(F.coalesce(F.sum(term), F.lit(0)).alias(field) for field, term in terms.items()))
