"""Copying one day out of the user's tables. No later step reads them."""

import logging
from dataclasses import dataclass
from datetime import UTC, date, datetime

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from relcascade.quality.check import Check
from relcascade.quality.source import budget_check, rejection_checks, text_checks, text_profile, volume_checks
from relcascade.quality.timing import delay_checks
from relcascade.release import Release
from relcascade.steps.budget import unaffordable
from relcascade.steps.checks import enforce, usual_days
from relcascade.warehouse import collapse
from relcascade.warehouse.frames import Keep, count_by, persisting, together
from relcascade.warehouse.run import Run
from relcascade.warehouse.sources import describe_days, read_products, read_results
from relcascade.warehouse.store import Warehouse
from relcascade.warehouse.working import PAIRS, REJECTED_ROWS, RESULTS, RUNS

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SourceDay:
    inspected: DataFrame
    results: DataFrame
    pairs: DataFrame  # with a `reason` where the budget leaves one out


def source_has_day(warehouse: Warehouse, day: date) -> bool:
    return not read_results(warehouse.spark, warehouse.settings, day).isEmpty()


def read_day(warehouse: Warehouse, release: Release, day: date, keep: Keep) -> SourceDay:
    """Kept, so that every frame sees the source at one moment."""
    spark, settings = warehouse.spark, warehouse.settings
    rows, products = keep(read_results(spark, settings, day)), read_products(spark, settings, day, release.template)
    inspected = keep(collapse.inspect_rows(rows, products, release.template, settings.budget.query_share))
    results = keep(collapse.collapse(inspected, settings))
    too_deep = F.when(F.col("best_position") > F.lit(settings.budget.top_k), "below_top_k")
    return SourceDay(inspected, results, keep(collapse.pairs(results).withColumn("reason", too_deep)))


def extract(warehouse: Warehouse, release: Release, day: date, run_id: str, due_at: datetime | None = None) -> Run:
    run, bounds, budget = Run(day, run_id, release.name), warehouse.settings.checks, warehouse.settings.budget
    with persisting() as keep:
        source = read_day(warehouse, release, day, keep)
        reasons, profile, usual = together(
            lambda: count_by(source.inspected, "reason"),
            lambda: text_profile(source.pairs),
            lambda: usual_days(warehouse, run, same_release=False),
        )
        if not (total := sum(reasons.values())):
            advice = f"[sources.results] has no rows for {day}. {describe_days(warehouse.spark, warehouse.settings)}"
            enforce(warehouse, run, "extract", [Check("source_rows", 0, 1, False, advice)])
        checks = [
            *usual.checks(lambda days: volume_checks(total, days, bounds, source.inspected)),
            *rejection_checks(reasons, bounds, source.inspected),
            *usual.checks(lambda days: text_checks(profile, days, bounds, source.pairs)),
            *delay_checks(due_at, bounds, datetime.now(UTC)),
        ]
        pairs, rejected = source.pairs, collapse.rejected_rows(source.inspected)
        if budget.max_cost:
            over = unaffordable(warehouse, run, release, 0, pairs.where("reason IS NULL"))
            pairs = pairs.join(over.withColumn("over", F.lit("over_budget")), "input_key", "left")
            pairs = keep(pairs.withColumn("reason", F.coalesce("reason", "over")).drop("over"))
            checks.append(budget_check(pairs, bounds))
        if budget.max_cost or budget.top_k:
            rejected = rejected.union(collapse.set_aside(source.results, pairs.where("reason IS NOT NULL")))
        together(
            lambda: warehouse.replace_run(REJECTED_ROWS, run, rejected, step="extract"),
            lambda: enforce(warehouse, run, "extract", checks),
        )
        together(
            lambda: warehouse.replace_run(RESULTS, run, source.results.drop("product_text")),
            lambda: warehouse.replace_run(PAIRS, run, pairs.where("reason IS NULL").drop("reason")),
        )
    row = {"source_rows": total, "due_at": due_at, "profile": profile}
    warehouse.replace_run(RUNS, run, warehouse.rows(RUNS, [row]))
    log.info("Extracted %s: %s rows, %s set aside", day, f"{total:,}", f"{total - reasons.get(None, 0):,}")
    return run
