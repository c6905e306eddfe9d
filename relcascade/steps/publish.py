"""Building every published table, checking them, and only then replacing the day."""

import logging
from datetime import UTC, datetime

from pyspark.sql import DataFrame

from relcascade.marts.attribution import routing_attribution
from relcascade.marts.dcg import grade_gains
from relcascade.marts.labels import labelled_pairs, training_data, unscorable_rows
from relcascade.marts.lists import graded_lists
from relcascade.marts.ndcg import daily_ndcg, query_ndcg
from relcascade.marts.root_causes import root_causes
from relcascade.quality.integrity import accounting_check, key_checks, label_checks
from relcascade.release import Releases
from relcascade.steps.checks import enforce
from relcascade.warehouse import published
from relcascade.warehouse.run import Run
from relcascade.warehouse.store import Warehouse
from relcascade.warehouse.table import Table
from relcascade.warehouse.working import DECISIONS, PAIRS, REJECTED_ROWS, RESULTS, RUNS

log = logging.getLogger(__name__)


def publish(warehouse: Warehouse, run: Run) -> None:
    warehouse.refuse_if_superseded(published.PUBLISHED_DAYS, run)
    release = Releases(warehouse.settings.storage.releases).load(run.release)
    metrics = warehouse.settings.metrics
    gains = grade_gains(metrics, release.scale.size)
    results, pairs, decisions = (warehouse.read_run(table, run) for table in (RESULTS, PAIRS, DECISIONS))
    warehouse.replace_run(REJECTED_ROWS, run, unscorable_rows(results, pairs, decisions), step="publish")
    labelled = labelled_pairs(pairs, decisions).persist()
    lists = graded_lists(results, labelled, gains, max(metrics.k)).persist()
    by_query = query_ndcg(lists, metrics, gains).persist()
    attribution = routing_attribution(pairs, decisions, release.stages)
    tables = {
        published.LABELS: labelled.drop("product_text"),
        published.ROUTING_ATTRIBUTION: warehouse.rows(published.ROUTING_ATTRIBUTION, attribution),
        published.QUERY_NDCG: by_query,
        published.DAILY_NDCG: daily_ndcg(by_query),
        published.TRAINING_DATA: training_data(labelled),
        published.ROOT_CAUSES: root_causes(lists, metrics.k[0], gains),
    }
    try:
        summary = _check(warehouse, run, tables, release.scale.size)
        for table, rows in tables.items():
            warehouse.replace_day(table, run, rows)
    finally:
        for frame in (by_query, lists, labelled):
            frame.unpersist()
    row = {**summary, "published_at": datetime.now(UTC)}
    warehouse.replace_day(published.PUBLISHED_DAYS, run, warehouse.rows(published.PUBLISHED_DAYS, [row]))
    log.info("Published %s: %s labels, run %s", run.day, f"{summary['labels']:,}", run.run_id)


def _check(warehouse: Warehouse, run: Run, tables: dict[Table, DataFrame], grades: int) -> dict[str, int]:
    """Stops the run on a failure. Returns the day's counts."""
    labels = tables[published.LABELS]
    source_rows = warehouse.read_run(RUNS, run).collect()[0]["source_rows"]
    rejected = warehouse.read_run(REJECTED_ROWS, run).count()
    accounting = accounting_check(source_rows, rejected, warehouse.read_run(RESULTS, run), labels)
    enforce(warehouse, run, "publish", [accounting, *label_checks(labels, grades), *key_checks(tables)])
    return {"source_rows": source_rows, "rejected_rows": rejected, "labels": labels.count()}
