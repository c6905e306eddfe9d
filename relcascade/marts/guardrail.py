"""What a cut-off on a score would keep and lose, and the loosest one that holds defects to a target."""

import math
from collections.abc import Mapping, Sequence
from datetime import date

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from scipy.special import betaincinv

from relcascade.cascade.bounds import MIN_AUDITED
from relcascade.cascade.figures import Figures
from relcascade.marts.comparison import QUERY
from relcascade.marts.dcg import total
from relcascade.marts.sums import in_each_slice

GROUP = ["ranker", "slice", "slice_value"]
PERIODS = ("earlier", "later")
MIN_QUERIES = 30
_QUANTILES = [*(step / 20 for step in range(1, 20)), 0.975, 0.99]


def cutoffs(results: DataFrame) -> DataFrame:
    """One row per ranker: quantiles of its `score`, after one that keeps everything."""
    quantiles = F.percentile_approx("score", _QUANTILES, 100_000)
    above_all = F.filter(quantiles, lambda cutoff: cutoff > F.min("score"))
    candidates = F.array_distinct(F.concat(F.array(F.lit(-math.inf)), above_all))
    return results.where(F.col("score").isNotNull()).groupBy("ranker").agg(candidates.alias("cutoffs"))


def sweep(results: DataFrame, later_from: date, defect_grade: int) -> DataFrame:
    """One row per ranker, slice value and cut-off, with sums over the results that score at least that much.

    `results` has `score`, the label's `probabilities`, and `audit_grade` where a query was audited. A result without
    a score is kept, since no cut-off can judge it.
    """
    later, weight = F.col("day") >= F.lit(later_from), F.col("impressions")
    score = F.coalesce("score", F.lit(math.inf))
    rows = results.withColumn("defect", total(F.slice("probabilities", 1, defect_grade + 1))).drop("probabilities")
    rows = in_each_slice(rows.join(F.broadcast(cutoffs(results.where(~later))), "ranker", "left"))
    rows = rows.withColumn("cutoffs", F.coalesce("cutoffs", F.array(F.lit(-math.inf))))
    # A list is emptied when its best score is cut.
    place = F.row_number().over(Window.partitionBy(*QUERY, *GROUP, "day").orderBy(score.desc(), "position"))
    rows = rows.withColumn("is_best", place == 1).repartition(*QUERY)
    kept = rows.withColumn("cutoff", F.explode(F.filter("cutoffs", lambda cutoff: cutoff <= score)))
    surprise = (F.col("audit_grade") <= defect_grade).cast("double") - F.col("defect")
    labelled = F.when(F.col("defect").isNotNull(), weight)

    def sums(condition: Column, value: Column) -> Column:
        values = {
            "weight": F.when(value.isNotNull(), labelled),
            "value": labelled * value,
            "results": value.isNotNull().cast("int"),
            "lists": F.col("is_best").cast("int"),
        }
        return F.struct(*(F.sum(F.when(condition, each)).alias(name) for name, each in values.items()))

    by_query = kept.groupBy(*QUERY, *GROUP, "cutoff").agg(
        sums(~later, F.col("defect")).alias("earlier"),
        sums(later, F.col("defect")).alias("later"),
        sums(F.lit(True), surprise).alias("audit"),
    )
    return by_query.groupBy(*GROUP, "cutoff").agg(*(_over_queries(name).alias(name) for name in (*PERIODS, "audit")))


def _over_queries(name: str) -> Column:
    weight, value, results, lists = (F.col(name)[field] for field in ("weight", "value", "results", "lists"))
    rate = F.try_divide(value, weight)
    products = F.greatest(F.try_divide(results, lists), F.lit(1.0))
    terms = {
        "queries": (weight > 0).cast("int"),
        "lists": lists,
        "weight": weight,
        "value": value,
        "weight_squared": weight**2,
        "value_squared": value**2,
        "cross": weight * value,
        "per_product": weight**2 / products,
        # People's grades scatter around the probabilities, and more days of the same products don't average that out.
        "scatter": weight**2 * rate * (1 - rate) / products,
    }
    return F.struct(*(F.coalesce(F.sum(term), F.lit(0)).alias(field) for field, term in terms.items()))


def _rate(sums: Mapping[str, float]) -> tuple[float, float]:
    """A ratio of sums, and its variance with the query as the unit."""
    rate, queries = sums["value"] / sums["weight"], sums["queries"]
    deviations = sums["value_squared"] - 2 * rate * sums["cross"] + rate**2 * sums["weight_squared"]
    return rate, max(deviations, 0) * queries / (queries - 1) / sums["weight"] ** 2


def defect_rate(sums: Mapping[str, float], audit: Mapping[str, float] | None) -> tuple[float | None, float]:
    """The rate, and its upper 95% bound: Clopper and Pearson's, for as many independent results as would be as sure."""
    if sums["queries"] < 2 or (audit and audit["queries"] < 2):
        return None, 1.0
    rate, variance = _rate(sums)
    variance += sums["scatter"] / sums["weight"] ** 2
    size = sums["weight"] ** 2 / sums["per_product"]
    if audit:
        shift, doubt = _rate(audit)
        rate, variance = rate + shift, variance + doubt
        size = min(size, audit["weight"] ** 2 / audit["per_product"])
    rate = min(max(rate, 0), 1)
    if 0 < rate < 1 and variance:
        size = min(size, rate * (1 - rate) / variance)
    return rate, float(betaincinv(rate * size + 1, (1 - rate) * size, 0.95)) if rate < 1 else 1.0


def recommend(rows: Sequence[Figures], target: float) -> Figures:
    """From one group's rows of `sweep`: each cut-off's figures, and the loosest that meets the target twice."""
    rows = sorted(rows, key=lambda row: row["cutoff"])
    everything = rows[0]
    corrected = everything["audit"]["queries"] >= MIN_AUDITED

    def kept(row: Figures) -> tuple[float, float, int]:
        """Defects, good impressions and lists, over both periods."""
        weight, defects, lists = (sum(row[period][name] for period in PERIODS) for name in ("weight", "value", "lists"))
        if corrected and row["audit"]["weight"]:
            defects = min(max(defects + weight * row["audit"]["value"] / row["audit"]["weight"], 0), weight)
        return defects, weight - defects, lists

    steps: list[Figures] = []
    for row in rows:
        defects, good, lists = (
            part / whole if whole else 1.0 for part, whole in zip(kept(row), kept(everything), strict=True)
        )
        step = {"cutoff": row["cutoff"] if math.isfinite(row["cutoff"]) else None}
        step |= {"defects_kept": defects, "good_impressions_lost": 1 - good, "queries_emptied": 1 - lists}
        for period in PERIODS:
            rate, bound = defect_rate(row[period], row["audit"] if corrected else None)
            step |= {f"{period}_defect_rate": rate, f"{period}_upper_bound": bound}
        steps.append(step)
    fitted = [step for step in steps if step["earlier_upper_bound"] <= target]
    confirmed = [step for step in fitted if step["later_upper_bound"] <= target]
    shortfall = "none_meets_target" if len(steps) > 1 else "no_scores"
    return {
        **{name: everything[name] for name in GROUP},
        "audited_queries": everything["audit"]["queries"],
        "corrected": corrected,
        "verdict": "confirmed" if confirmed else "not_confirmed" if fitted else shortfall,
        "recommended": confirmed[0] if confirmed else None,
        "sweep": steps,
    }
