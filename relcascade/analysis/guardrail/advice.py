"""Chooses a cut-off for each ranker and slice, with a bound on its defect rate."""

import logging
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F
from scipy.special import betaincinv

from relcascade.analysis.guardrail.sweep import GROUP, PERIODS, sweep
from relcascade.cascade.bounds import MIN_AUDITED
from relcascade.cascade.figures import Figures
from relcascade.errors import UserError
from relcascade.metrics.defects import with_defect_chance
from relcascade.tables.published import DEFECTS, LABELS
from relcascade.tables.table import PAIR, RATED_PAIR
from relcascade.tables.working import RESULTS
from relcascade.terminal import day_spans
from relcascade.warehouse.frames import collect_dicts
from relcascade.warehouse.human_labels import HumanLabels
from relcascade.warehouse.period import Period

log = logging.getLogger(__name__)

MIN_QUERIES = 30
_VALUES_OF_A_SLICE = 50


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
    revenue = everything["revenue"]

    def kept(row: Figures) -> tuple[float, float, float]:
        """Returns the defects, good impressions and lists that a cut-off keeps, over both periods."""
        weight, defects = (sum(row[period][name] for period in PERIODS) for name in ("weight", "value"))
        if corrected and row["audit"]["weight"]:
            defects = min(max(defects + weight * row["audit"]["value"] / row["audit"]["weight"], 0), weight)
        return defects, weight - defects, row["lists"] or 0

    steps: list[Figures] = []
    for row in rows:
        defects, good, lists = (
            part / whole if whole else 1.0 for part, whole in zip(kept(row), kept(everything), strict=True)
        )
        step = {"cutoff": row["cutoff"] if math.isfinite(row["cutoff"]) else None}
        step |= {"defects_kept": defects, "good_impressions_lost": 1 - good, "queries_emptied": 1 - lists}
        step["fill_rate"] = (row["filled_searches"] or 0) / everything["searches"]
        step["revenue_lost"] = 1 - (row["revenue"] or 0) / revenue if revenue else None
        for period in PERIODS:
            rate, bound = defect_rate(row[period], row["audit"] if corrected else None)
            step |= {f"{period}_defect_rate": rate, f"{period}_upper_bound": bound}
        steps.append(step)
    for stricter, looser in pairwise(reversed(steps)):  # An audit's noise must not let a looser cut-off keep fewer.
        looser["defects_kept"] = min(max(looser["defects_kept"], stricter["defects_kept"]), 1)
    fitted = [step for step in steps if step["earlier_upper_bound"] <= target]
    confirmed = [step for step in fitted if step["later_upper_bound"] <= target]
    shortfall = "none_meets_target" if len(steps) > 1 else "no_scores"
    return {
        **{name: everything[name] for name in GROUP},
        "audited_queries": everything["audit"]["queries"],
        "corrected": corrected,
        "revenue": revenue,
        "verdict": "confirmed" if confirmed else "not_confirmed" if fitted else shortfall,
        "recommended": confirmed[0] if confirmed else None,
        "sweep": steps,
    }


def _scored_results(period: Period, score: str) -> DataFrame:
    value = F.try_element_at("features", F.lit(score))
    results = with_defect_chance(period.read(RESULTS), period.read(LABELS), period.settings.metrics, ["day", *PAIR])
    results = results.withColumn("score", F.when(F.abs(value) < math.inf, value)).drop("features", "query", "run_id")
    if audit := HumanLabels(period.warehouse).audit(period.days):
        return results.join(audit.withColumnRenamed("grade", "audit_grade"), ["day", *RATED_PAIR], "left")
    return results.withColumn("audit_grade", F.lit(None).cast("int"))


def _has_revenue(period: Period) -> bool:
    """Warns of the days that lack it, since the share of revenue that is lost then rests on the others."""
    earning = {row["day"] for row in period.rows(DEFECTS, slice=["all"]) if row["revenue"] is not None}
    lacking = [day for day in period.days if day not in earning]
    if lacking and (earning or period.settings.sources.results.columns.revenue):
        log.warning(
            "The results of %s have no revenue. If they were labelled before you set sources.results.columns.revenue, "
            "run `relcascade backfill` on them; their scores are cached.",
            day_spans(lacking),
        )
    return bool(earning)


def guardrail(period: Period, score: str, target: float) -> dict[str, Any]:
    """Fits cut-offs on the earlier half of the days and confirms them on the later half, by ranker and slice."""
    if len(period.days) < 2:
        raise UserError(f"A cut-off is fitted on earlier days and confirmed on later ones, and only {period} is given.")
    release, (score,) = period.release(), period.features(score)
    later = period.days[(len(period.days) + 1) // 2 :]
    swept = sweep(_scored_results(period, score), later[0], period.settings.metrics.defect_grade)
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
        "has_revenue": _has_revenue(period),
        "fitted_on": str(period.only(*period.days[: -len(later)])),
        "confirmed_on": str(period.only(*later)),
        "groups": [recommend(groups[key], target) for key in sorted(groups)],
    }
