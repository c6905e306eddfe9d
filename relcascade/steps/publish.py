"""Building every published table, checking them, and only then replacing the day."""

import logging
from collections import Counter
from datetime import UTC, datetime
from functools import partial
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from relcascade.cascade.bounds import MIN_AUDITED
from relcascade.config.running import Metrics
from relcascade.config.stages import PEOPLE
from relcascade.marts.attribution import routing_attribution
from relcascade.marts.audit import audited_labels
from relcascade.marts.dcg import grade_gains
from relcascade.marts.labels import PAIR, RATED_PAIR, labelled_pairs, overridden, training_data, unscorable_pairs
from relcascade.marts.lists import graded_lists
from relcascade.marts.ndcg import daily_ndcg, query_ndcg, with_audit
from relcascade.marts.root_causes import root_cause_totals, root_causes
from relcascade.quality import drift, integrity
from relcascade.quality.check import Check
from relcascade.quality.timing import timing_checks
from relcascade.release import Releases
from relcascade.steps.checks import enforce, usual_days
from relcascade.steps.people import People
from relcascade.warehouse import published
from relcascade.warehouse.collapse import set_aside
from relcascade.warehouse.frames import Keep, Rows, few_rows, persisting, together
from relcascade.warehouse.run import Run
from relcascade.warehouse.store import Warehouse
from relcascade.warehouse.table import Table
from relcascade.warehouse.working import DECISIONS, PAIRS, REJECTED_ROWS, RESULTS, RUNS

log = logging.getLogger(__name__)

Tables = dict[Table, DataFrame]


def publish(warehouse: Warehouse, run: Run) -> None:
    with persisting() as keep:
        publication = _Publication(warehouse, run, keep)
        tables, summary = publication.build()
        publication.commit(tables)
    row = {**summary, "metrics": warehouse.settings.metrics.model_dump_json(), "published_at": datetime.now(UTC)}
    warehouse.replace_day(published.PUBLISHED_DAYS, run, warehouse.rows(published.PUBLISHED_DAYS, [row]))
    log.info("Published %s: %s labels, run %s", run.day, f"{summary['labels']:,}", run.run_id)


def publish_audit(warehouse: Warehouse, run: Run, metrics: Metrics, without: str) -> None:
    """An audit comes back after its day is published. The labels stay as they are, as do its `metrics`."""
    warehouse.refuse_if_superseded(published.LABELS, run)
    with persisting() as keep:
        publication = _Publication(warehouse, run, keep, without)
        texts = publication.pairs.select(*PAIR, "product_text")
        labelled = keep(warehouse.read_run(published.LABELS, run).join(texts, PAIR, "left"))
        tables = publication.metrics(labelled, metrics)
        publication.commit({table: tables[table] for table in (published.QUERY_NDCG, published.DAILY_NDCG)})
        (audited,) = tables[published.DAILY_NDCG].agg(F.max("audited_queries")).collect()[0]
        log.info("%s: %s queries are wholly audited; corrected_ndcg needs %d", run.day, audited, MIN_AUDITED)
        enforce(warehouse, run, "audit", publication.audit_checks(labelled))


class _Publication:
    def __init__(self, warehouse: Warehouse, run: Run, keep: Keep, without: str = "") -> None:
        self._warehouse, self._run, self._keep, self._settings = warehouse, run, keep, warehouse.settings
        self._release = Releases(self._settings.storage.releases).load(run.release)
        self._people, self._results, self.pairs, _ = together(
            lambda: People(warehouse, self._release.scale, without),
            lambda: warehouse.read_run(RESULTS, run),
            lambda: warehouse.read_run(PAIRS, run),
            lambda: warehouse.refuse_if_superseded(published.PUBLISHED_DAYS, run),
        )

    def commit(self, tables: Tables) -> None:
        together(*(partial(self._warehouse.replace_day, table, self._run, rows) for table, rows in tables.items()))

    def build(self) -> tuple[Tables, dict[str, Any]]:
        """The tables, and the day's row of `published_days`. Stops the run if they fail a blocking check."""
        warehouse, release, decisions = self._warehouse, self._release, self._warehouse.read_run(DECISIONS, self._run)
        labelled = labelled_pairs(self.pairs, decisions)
        if overrides := self._people.overrides(release.template):
            labelled = overridden(labelled, self.pairs, overrides, release.scale.size)
        labelled = self._keep(labelled)
        unscorable = set_aside(self._results, unscorable_pairs(self.pairs, decisions, labelled))
        counts, metrics, _ = together(
            lambda: few_rows(drift.label_counts(labelled)),
            lambda: self.metrics(labelled, self._settings.metrics),
            lambda: warehouse.replace_run(REJECTED_ROWS, self._run, unscorable, step="publish"),
        )
        decided = sum((Counter({row["decided_by"]: row["count"]}) for row in counts), Counter[str]())
        attribution = routing_attribution(self.pairs, decisions, release.stages, decided)
        reserved, k = self._people.reserved_queries(), self._settings.metrics.k[0]
        tables = {
            published.LABELS: labelled.drop("product_text", "best_position", "impressions"),
            published.ROUTING_ATTRIBUTION: warehouse.rows(published.ROUTING_ATTRIBUTION, attribution),
            published.TRAINING_DATA: training_data(labelled, reserved, release.scale, k),
            **metrics,
        }
        return tables, self._check(tables, labelled, counts) | {"labels": decided.total()}

    def metrics(self, labelled: DataFrame, metrics: Metrics) -> Tables:
        scale, keep = self._release.scale, self._keep
        gains, depth = grade_gains(metrics, scale.size), max(metrics.k)
        lists, audited = keep(graded_lists(self._results, labelled, gains, depth)), None
        if audit := self._people.audit([self._run.day]):
            by_people = keep(audited_labels(labelled, audit, scale.size))
            theirs = self._results.join(by_people, ["locale", "query"], "left_semi")
            audited = query_ndcg(graded_lists(theirs, by_people, gains, depth), metrics, gains)
        by_query = keep(with_audit(query_ndcg(lists, metrics, gains), audited))
        causes = keep(root_causes(lists, metrics.k[0], gains, scale))
        return {
            published.QUERY_NDCG: by_query,
            published.DAILY_NDCG: keep(daily_ndcg(by_query)),
            published.ROOT_CAUSES: causes,
            published.ROOT_CAUSE_TOTALS: root_cause_totals(causes),
        }

    def audit_checks(self, labelled: DataFrame) -> list[Check]:
        if (grades := self._people.audit_grades()) is None:
            return []
        by_models = labelled.where(F.col("decided_by") != PEOPLE)
        return drift.audit_checks(by_models.join(grades, RATED_PAIR, "inner"), self._release)

    def _check(self, tables: Tables, labelled: DataFrame, counts: Rows) -> dict[str, Any]:
        warehouse, run, bounds = self._warehouse, self._run, self._settings.checks
        whole_day = tables[published.DAILY_NDCG].where("slice = 'all'").where(F.col("k") == self._settings.metrics.k[0])
        extracted = warehouse.read_run(RUNS, run).collect()[0]
        rejected = warehouse.read_run(REJECTED_ROWS, run).count()
        rankers, usual, *found = together(
            lambda: few_rows(whole_day.orderBy("ranker")),
            lambda: usual_days(warehouse, run),
            # The other tables take their keys from these, or from grouping by them.
            lambda: integrity.key_checks({table: tables[table] for table in (published.LABELS, published.QUERY_NDCG)}),
            lambda: [integrity.accounting_check(extracted["source_rows"], rejected, self._results, labelled)],
            lambda: integrity.value_checks(labelled, self._release.scale.size),
            lambda: self.audit_checks(labelled),
        )
        profile = {**(extracted["profile"] or {}), **drift.label_profile(counts, rankers)}
        checks = [
            *(check for checks in found for check in checks),
            *usual.checks(lambda days: drift.label_checks(profile, days, bounds, labelled)),
            *usual.checks(lambda days: drift.ndcg_checks(rankers, days, bounds, tables[published.ROOT_CAUSES])),
            *timing_checks(self._release, extracted["due_at"], bounds, datetime.now(UTC)),
        ]
        enforce(warehouse, run, "publish", checks)
        return {"source_rows": extracted["source_rows"], "rejected_rows": rejected, "profile": profile}
