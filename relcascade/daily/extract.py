"""Copies one day out of the user's tables. No later step reads those tables."""

import logging
from dataclasses import dataclass
from datetime import UTC, date, datetime

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from relcascade.daily.budget import over_budget_inputs, with_skipped_rows_counted
from relcascade.daily.lists import build_results, distinct_pairs, rejected_pair_rows
from relcascade.quality.check import Check
from relcascade.quality.record import enforce_checks, load_baseline
from relcascade.quality.source import (
    budget_check,
    rejection_checks,
    text_checks,
    text_profile,
    unreadable_checks,
    volume_checks,
)
from relcascade.quality.timing import delay_checks
from relcascade.release import Release
from relcascade.sources.products import Products
from relcascade.sources.rejection import rejected_rows, validate_rows
from relcascade.sources.results import describe_days, readable, scan_log
from relcascade.sources.table import explained_read_errors
from relcascade.sources.unreadable import UNDATED, count_unreadable
from relcascade.tables.working import PAIRS, REJECTED_ROWS, RESULTS, RUNS
from relcascade.warehouse.frames import Persist, count_by, persisting, run_in_parallel
from relcascade.warehouse.run import Run
from relcascade.warehouse.store import Warehouse

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SourceDay:
    scanned: DataFrame  # Includes the unreadable rows.
    products: Products
    validated: DataFrame
    results: DataFrame
    pairs: DataFrame  # A pair that the budget leaves out has a `reason`.


def source_has_day(warehouse: Warehouse, day: date) -> bool:
    """A malformed row that names the day counts, so that extract reports it. A row without a day does not."""
    with explained_read_errors():
        scanned = scan_log(warehouse.spark, warehouse.settings, day)
        return not scanned.where(F.col("fault").isNull() | ~F.col("fault").isin(*UNDATED)).isEmpty()


def read_day(warehouse: Warehouse, release: Release, day: date, persist: Persist) -> SourceDay:
    """Persists each frame, so that all of them see the source as it was at one moment."""
    spark, settings = warehouse.spark, warehouse.settings
    scanned, products = persist(scan_log(spark, settings, day)), Products(spark, settings, day, release.template)
    validated = persist(validate_rows(readable(scanned), products.rows, release.template, settings.budget.query_share))
    results = persist(build_results(validated, settings))
    too_deep = F.when(F.col("best_position") > F.lit(settings.budget.top_k), "below_top_k")
    pairs = persist(distinct_pairs(results).withColumn("reason", too_deep))
    return SourceDay(scanned, products, validated, results, pairs)


def extract(warehouse: Warehouse, release: Release, day: date, run_id: str, due_at: datetime | None = None) -> Run:
    run, bounds, budget = Run(day, run_id, release.name), warehouse.settings.checks, warehouse.settings.budget
    spark, settings = warehouse.spark, warehouse.settings
    with explained_read_errors(), persisting() as persist:
        source = read_day(warehouse, release, day, persist)
        reasons, profile, baseline, unreadable, _ = run_in_parallel(
            lambda: count_by(source.validated, "reason"),
            lambda: text_profile(source.pairs),
            lambda: load_baseline(warehouse, run, same_release=False),
            lambda: count_unreadable(spark, settings, day, source.scanned),
            lambda: source.products.check(readable(source.scanned)),
        )
        if not (total := sum(reasons.values())):
            why = unreadable.advice if unreadable.share else describe_days(spark, settings)
            advice = f"[sources.results] has no {'readable ' if unreadable.share else ''}rows for {day}. {why}"
            enforce_checks(warehouse, run, "extract", [Check("source_rows", 0, 1, False, advice)])
        checks = [
            *baseline.checks(lambda days: volume_checks(total, days, bounds, source.validated)),
            *unreadable_checks(unreadable, bounds),
            *rejection_checks(reasons, bounds, source.validated, bool(settings.sources.products.columns.day)),
            *baseline.checks(lambda days: text_checks(profile, days, bounds, source.pairs)),
            *delay_checks(due_at, bounds, datetime.now(UTC)),
        ]
        pairs, rejected = source.pairs, rejected_rows(source.validated).withColumn("source_rows", F.lit(1).cast("long"))
        if budget.max_cost:
            over = over_budget_inputs(warehouse, run, release, 0, pairs.where("reason IS NULL"))
            pairs = pairs.join(over.withColumn("over", F.lit("over_budget")), "input_key", "left")
            pairs = persist(pairs.withColumn("reason", F.coalesce("reason", "over")).drop("over"))
            checks.append(budget_check(pairs, bounds))
        if budget.max_cost or budget.top_k:
            rejected = rejected.union(rejected_pair_rows(source.results, pairs.where("reason IS NOT NULL")))
        if budget.max_cost or budget.top_k or budget.query_share < 1:
            rejected = with_skipped_rows_counted(rejected)
        run_in_parallel(
            lambda: warehouse.replace_run(REJECTED_ROWS, run, rejected, step="extract"),
            lambda: enforce_checks(warehouse, run, "extract", checks),
        )
        run_in_parallel(
            lambda: warehouse.replace_run(RESULTS, run, source.results.drop("product_text")),
            lambda: warehouse.replace_run(PAIRS, run, pairs.where("reason IS NULL").drop("reason")),
        )
    row = {"source_rows": total, "due_at": due_at, "profile": profile}
    warehouse.replace_run(RUNS, run, warehouse.rows(RUNS, [row]))
    log.info(
        "Read %s log rows for %s, and set %s of them aside.", f"{total:,}", day, f"{total - reasons.get(None, 0):,}"
    )
    return run
