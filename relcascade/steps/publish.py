"""Building every published table, checking them, and only then replacing the day."""

import logging
from datetime import UTC, datetime
from functools import partial

from pyspark.sql import DataFrame

from relcascade.marts.attribution import routing_attribution
from relcascade.marts.audit import audited_labels
from relcascade.marts.dcg import grade_gains
from relcascade.marts.labels import PAIR, labelled_pairs, overridden, training_data, unscorable_rows
from relcascade.marts.lists import graded_lists
from relcascade.marts.ndcg import daily_ndcg, query_ndcg, with_audit
from relcascade.marts.root_causes import root_cause_totals, root_causes
from relcascade.quality.integrity import accounting_check, key_checks, label_checks
from relcascade.release import Release, Releases
from relcascade.steps.checks import enforce
from relcascade.steps.people import People
from relcascade.warehouse import published
from relcascade.warehouse.frames import Keep, persisting, together
from relcascade.warehouse.run import Run
from relcascade.warehouse.store import Warehouse
from relcascade.warehouse.table import Table
from relcascade.warehouse.working import DECISIONS, PAIRS, REJECTED_ROWS, RESULTS, RUNS

log = logging.getLogger(__name__)

Tables = dict[Table, DataFrame]


def publish(warehouse: Warehouse, run: Run) -> None:
    warehouse.refuse_if_superseded(published.PUBLISHED_DAYS, run)
    release = Releases(warehouse.settings.storage.releases).load(run.release)
    with persisting() as keep:
        tables = _build(warehouse, run, release, keep)
        summary = _check(warehouse, run, tables, release.scale.size)
        together(*(partial(warehouse.replace_day, table, run, rows) for table, rows in tables.items()))
    row = {**summary, "published_at": datetime.now(UTC)}
    warehouse.replace_day(published.PUBLISHED_DAYS, run, warehouse.rows(published.PUBLISHED_DAYS, [row]))
    log.info("Published %s: %s labels, run %s", run.day, f"{summary['labels']:,}", run.run_id)


def publish_audit(warehouse: Warehouse, run: Run) -> None:
    """An audit comes back after its day is published. The labels stay as they are."""
    release = Releases(warehouse.settings.storage.releases).load(run.release)
    warehouse.refuse_if_superseded(published.LABELS, run)
    texts = warehouse.read_run(PAIRS, run).select(*PAIR, "product_text")
    labelled = warehouse.read_run(published.LABELS, run).join(texts, PAIR, "left")
    with persisting() as keep:
        tables = _metrics(warehouse, run, release, keep(labelled), People(warehouse, release.scale), keep)
        together(*(partial(warehouse.replace_day, table, run, rows) for table, rows in tables.items()))
    log.info("Brought the NDCG of %s up to date", run.day)


def _build(warehouse: Warehouse, run: Run, release: Release, keep: Keep) -> Tables:
    results, pairs, decisions = (warehouse.read_run(table, run) for table in (RESULTS, PAIRS, DECISIONS))
    people, labelled = People(warehouse, release.scale), labelled_pairs(pairs, decisions)
    if overrides := people.overrides(release.template):
        labelled = overridden(labelled, pairs, overrides, release.scale.size)
    labelled = keep(labelled)

    def attribute() -> DataFrame:
        decided = dict(map(tuple, labelled.groupBy("decided_by").count().collect()))
        rows = routing_attribution(pairs, decisions, release.stages, decided)
        return warehouse.rows(published.ROUTING_ATTRIBUTION, rows)

    attribution, metrics, _ = together(
        attribute,
        lambda: _metrics(warehouse, run, release, labelled, people, keep),
        lambda: warehouse.replace_run(
            REJECTED_ROWS, run, unscorable_rows(results, pairs, decisions, labelled), step="publish"
        ),
    )
    k = warehouse.settings.metrics.k[0]
    return {
        published.LABELS: labelled.drop("product_text", "best_position", "impressions"),
        published.ROUTING_ATTRIBUTION: attribution,
        published.TRAINING_DATA: training_data(labelled, people.reserved_queries(), release.scale, k),
        **metrics,
    }


def _metrics(
    warehouse: Warehouse, run: Run, release: Release, labelled: DataFrame, people: People, keep: Keep
) -> Tables:
    metrics, scale = warehouse.settings.metrics, release.scale
    results, gains = warehouse.read_run(RESULTS, run), grade_gains(metrics, scale.size)
    lists, audited = keep(graded_lists(results, labelled, gains, max(metrics.k))), None
    if audit := people.audit([run.day]):
        by_people = keep(audited_labels(labelled, audit, scale.size))
        their_results = results.join(by_people, ["locale", "query"], "left_semi")
        audited = query_ndcg(graded_lists(their_results, by_people, gains, max(metrics.k)), metrics, gains)
    by_query = keep(with_audit(query_ndcg(lists, metrics, gains), audited))
    causes = keep(root_causes(lists, metrics.k[0], gains, scale))
    return {
        published.QUERY_NDCG: by_query,
        published.DAILY_NDCG: daily_ndcg(by_query),
        published.ROOT_CAUSES: causes,
        published.ROOT_CAUSE_TOTALS: root_cause_totals(causes),
    }


def _check(warehouse: Warehouse, run: Run, tables: Tables, grades: int) -> dict[str, int]:
    """Stops the run on a failure. Returns the day's counts."""
    labels = tables[published.LABELS]
    source_rows = warehouse.read_run(RUNS, run).collect()[0]["source_rows"]
    rejected = warehouse.read_run(REJECTED_ROWS, run).count()
    accounting = accounting_check(source_rows, rejected, warehouse.read_run(RESULTS, run), labels)
    enforce(warehouse, run, "publish", [accounting, *label_checks(labels, grades), *key_checks(tables)])
    return {"source_rows": source_rows, "rejected_rows": rejected, "labels": labels.count()}
