"""Copying one day out of the user's tables. No later step reads them."""

import logging
from datetime import date

from pyspark.sql import functions as F

from relcascade.quality.check import at_least
from relcascade.quality.source import source_checks
from relcascade.release import Release
from relcascade.steps.checks import enforce
from relcascade.warehouse import collapse
from relcascade.warehouse.frames import persisting
from relcascade.warehouse.published import PUBLISHED_DAYS
from relcascade.warehouse.run import Run
from relcascade.warehouse.sources import describe_days, read_products, read_results
from relcascade.warehouse.store import Warehouse
from relcascade.warehouse.working import PAIRS, REJECTED_ROWS, RESULTS, RUNS

log = logging.getLogger(__name__)

_USUAL_DAYS = 7


def source_has_day(warehouse: Warehouse, day: date) -> bool:
    return not read_results(warehouse.spark, warehouse.settings, day).isEmpty()


def extract(warehouse: Warehouse, release: Release, day: date, run_id: str) -> Run:
    spark, settings = warehouse.spark, warehouse.settings
    run = Run(day, run_id, release.name)
    with persisting() as keep:  # So that every table below sees the source at one moment.
        rows = keep(read_results(spark, settings, day))
        products = read_products(spark, settings, day, release.template)
        inspected = keep(collapse.inspect_rows(rows, products, release.template))
        results = keep(collapse.collapse(inspected, settings))
        reasons = {reason: count for reason, count in inspected.groupBy("reason").count().collect()}
        if not reasons:
            advice = f"[sources.results] has no rows for {day}. {describe_days(spark, settings)}"
            enforce(warehouse, run, "extract", [at_least("source_rows", 0, 1, advice)])
        warehouse.replace_run(REJECTED_ROWS, run, collapse.rejected_rows(inspected), step="extract")
        enforce(warehouse, run, "extract", source_checks(reasons, _usual_rows(warehouse, day), settings.checks))
        warehouse.replace_run(RESULTS, run, results.drop("product_text"))
        warehouse.replace_run(PAIRS, run, collapse.pairs(results))
    total = sum(reasons.values())
    warehouse.replace_run(RUNS, run, warehouse.rows(RUNS, [{"source_rows": total}]))
    log.info("Extracted %s: %s rows, %s rejected", day, f"{total:,}", f"{total - reasons.get(None, 0):,}")
    return run


def _usual_rows(warehouse: Warehouse, day: date) -> list[int]:
    """The day's own size if it is published, or else that of the latest published days before it."""
    published = warehouse.read(PUBLISHED_DAYS).where(F.col("day") <= F.lit(day))
    latest = published.orderBy(F.desc("day")).take(_USUAL_DAYS)
    return [row["source_rows"] for row in [row for row in latest if row["day"] == day] or latest]
