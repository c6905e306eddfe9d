"""Finds the lowest cut-off on a score that holds the defect rate to a target, and what each cut-off costs."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from scipy.special import betaincinv

from relcascade.cascade.bounds import MIN_AUDITED
from relcascade.cascade.figures import Figures
from relcascade.errors import UserError
from relcascade.metrics.aggregates import in_each_slice, total
from relcascade.metrics.lists import QUERY
from relcascade.tables.table import RATED_PAIR
from relcascade.terminal import number, printable, table
from relcascade.warehouse.frames import collect_dicts
from relcascade.warehouse.human_labels import HumanLabels
from relcascade.warehouse.period import Period

GROUP = ["ranker", "slice", "slice_value"]
PERIODS = ("earlier", "later")
MIN_QUERIES = 30
_QUANTILES = [*(step / 20 for step in range(1, 20)), 0.975, 0.99]

_VALUES_OF_A_SLICE = 50
_VERDICTS = {
    "not_confirmed": "none: later days don't confirm it",
    "none_meets_target": "none meets the target",
    "no_scores": "none: the earlier days have no scores",
}


def cutoffs(results: DataFrame) -> DataFrame:
    """Lists the cut-offs to try for each ranker: one that keeps everything, and then quantiles of its `score`."""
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
    rows = _with_best_results(rows.repartition(*QUERY), score)
    kept = rows.withColumn("cutoff", F.explode(F.filter("cutoffs", lambda cutoff: cutoff <= score)))
    residual = (F.col("audit_grade") <= defect_grade).cast("double") - F.col("defect")
    labelled = F.when(F.col("defect").isNotNull(), weight)

    def sums(condition: Column, value: Column) -> Column:
        values = {
            "weight": F.when(value.isNotNull(), labelled),
            "value": labelled * value,
            "products": (value.isNotNull() & F.col("best_of_product")).cast("int"),
            "days": F.col("best_of_day").cast("int"),
            "lists": F.col("list_share"),
        }
        return F.struct(*(F.sum(F.when(condition, each)).alias(name) for name, each in values.items()))

    by_query = kept.groupBy(*QUERY, *GROUP, "cutoff").agg(
        sums(~later, F.col("defect")).alias("earlier"),
        sums(later, F.col("defect")).alias("later"),
        sums(F.lit(True), residual).alias("audit"),
    )
    return by_query.groupBy(*GROUP, "cutoff").agg(*(_over_queries(name).alias(name) for name in (*PERIODS, "audit")))


def _with_best_results(rows: DataFrame, score: Column) -> DataFrame:
    """Marks the best-scoring result of each product, list and day. A cut-off removes those only by removing it.

    A list's best result also gets `list_share`, the list's part of the query's searches on that day.
    """
    day = [*QUERY, *GROUP, "day"]

    def is_best(*key: str) -> Column:
        return F.row_number().over(Window.partitionBy(*day, *key).orderBy(score.desc(), "position", "list_id")) == 1

    # The epsilon avoids 0/0 when a query has no impressions.
    searches = F.when(is_best("list_id"), F.col("impressions") + 1e-12)
    rows = rows.withColumns({"best_of_day": is_best(), "best_of_product": is_best("product_id"), "searches": searches})
    return rows.withColumn("list_share", F.col("searches") / F.sum("searches").over(Window.partitionBy(day)))


def _over_queries(name: str) -> Column:
    weight, value, lists = (F.col(name)[field] for field in ("weight", "value", "lists"))
    rate = F.try_divide(value, weight)
    products = F.greatest(F.try_divide(F.col(name)["products"], F.col(name)["days"]), F.lit(1.0))
    terms = {
        "queries": (weight > 0).cast("int"),
        "lists": lists,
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


def _rate(sums: Mapping[str, float]) -> tuple[float, float]:
    """Returns a ratio of sums and its variance, treating each query as one independent observation."""
    rate, queries = sums["value"] / sums["weight"], sums["queries"]
    deviations = sums["value_squared"] - 2 * rate * sums["cross"] + rate**2 * sums["weight_squared"]
    return rate, max(deviations, 0) * queries / (queries - 1) / sums["weight"] ** 2


def defect_rate(sums: Mapping[str, float], audit: Mapping[str, float] | None) -> tuple[float | None, float]:
    """Returns the rate and its upper 95% Clopper-Pearson bound, computed at the effective sample size."""
    if sums["queries"] < 2 or (audit and audit["queries"] < 2):
        return None, 1.0
    rate, variance = _rate(sums)
    variance += sums["label_variance"] / sums["weight"] ** 2
    size = sums["weight"] ** 2 / sums["per_product"]
    if audit:
        shift, audit_variance = _rate(audit)
        rate, variance = rate + shift, variance + audit_variance
        size = min(size, audit["weight"] ** 2 / audit["per_product"])
    rate = min(max(rate, 0), 1)
    # An audit can move the rate to nearly 0 without shrinking its variance, which would make the size vanish.
    per_result = max(rate * (1 - rate), min(math.sqrt(variance), 0.25) if audit else 0)
    if per_result and variance:
        size = min(size, per_result / variance)
    return rate, float(betaincinv(rate * size + 1, (1 - rate) * size, 0.95)) if rate < 1 else 1.0


def recommend(rows: Sequence[Figures], target: float) -> Figures:
    """Returns each cut-off's figures for one group, and the lowest cut-off that meets the target in both periods."""
    rows = sorted(rows, key=lambda row: row["cutoff"])
    everything = rows[0]
    corrected = everything["audit"]["queries"] >= MIN_AUDITED

    def kept(row: Figures) -> tuple[float, float, float]:
        """Returns the defects, good impressions and lists that a cut-off keeps, over both periods."""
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


def guardrail(period: Period, score: str, target: float) -> dict[str, Any]:
    """Fits cut-offs on the earlier half of the days and confirms them on the later half, by ranker and slice."""
    if len(period.days) < 2:
        raise UserError(f"A cut-off is fitted on earlier days and confirmed on later ones, and only {period} is given.")
    release, (score,) = period.release(), period.features(score)
    later = period.days[(len(period.days) + 1) // 2 :]
    value = F.try_element_at("features", F.lit(score))
    results = (
        period.graded_results()
        .where("position IS NOT NULL")
        .withColumn("score", F.when(F.abs(value) < float("inf"), value))
    )
    if audit := HumanLabels(period.warehouse).audit(period.days):
        results = results.join(audit.withColumnRenamed("grade", "audit_grade"), ["day", *RATED_PAIR], "left")
    else:
        results = results.withColumn("audit_grade", F.lit(None).cast("int"))
    columns = (
        "day",
        "ranker",
        *RATED_PAIR,
        "list_id",
        "position",
        "impressions",
        "score",
        "probabilities",
        "audit_grade",
    )
    swept = sweep(results.select(*columns, "slices", "slice_shares"), later[0], period.settings.metrics.defect_grade)
    swept = swept.withColumn("size", F.max("earlier.queries").over(Window.partitionBy(GROUP)))
    place = F.dense_rank().over(Window.partitionBy("ranker", "slice").orderBy(F.desc("size"), "slice_value"))
    large = (F.col("slice") == "all") | (F.col("size") >= MIN_QUERIES) & (F.col("place") <= _VALUES_OF_A_SLICE)
    groups = defaultdict(list)
    for row in collect_dicts(swept.withColumn("place", place).where(large)):
        groups[row["ranker"], row["slice"] != "all", row["slice"], row["place"]].append(row)
    return {
        "score": score,
        "max_defect_rate": target,
        "release": release,
        "fitted_on": str(period.only(*period.days[: -len(later)])),
        "confirmed_on": str(period.only(*later)),
        "groups": [recommend(groups[key], target) for key in sorted(groups)],
    }


def describe_guardrail(found: Figures) -> str:
    names = ["cut-off", "defect rate (bound)", "on later days", "defects kept", "good lost", "queries emptied"]

    def cells(step: Figures) -> list[str]:
        rates = (
            f"{number(step[f'{period}_defect_rate'], '.1%')} ({step[f'{period}_upper_bound']:.1%})"
            for period in ("earlier", "later")
        )
        shares = (f"{step[name]:.1%}" for name in ("defects_kept", "good_impressions_lost", "queries_emptied"))
        return ["keep all" if step["cutoff"] is None else f"{step['cutoff']:.6g}", *rates, *shares]

    def advice(group: Figures) -> list[str]:
        where = "all" if group["slice"] == "all" else f"{group['slice']} = {group['slice_value']}"
        audit = f"yes, {group['audited_queries']} queries" if group["corrected"] else "no"
        step = cells(group["recommended"]) if group["recommended"] else [_VERDICTS[group["verdict"]]]
        return [group["ranker"], where, audit, *step, *[""] * (len(names) - len(step))]

    sweeps = [
        f"Ranker {printable(group['ranker'])}\n{table(names, map(cells, group['sweep']))}"
        for group in found["groups"]
        if group["slice"] == "all"
    ]
    heading = (
        f"The loosest cut-off on {printable(found['score'])} whose upper 95% bound on the defect rate is at most "
        f"{found['max_defect_rate']:.1%}, fitted on {found['fitted_on']} and confirmed on {found['confirmed_on']}:"
    )
    advised = table(["ranker", "slice", "corrected by audit", *names], map(advice, found["groups"]))
    return "\n\n".join([*sweeps, f"{heading}\n{advised}"])
