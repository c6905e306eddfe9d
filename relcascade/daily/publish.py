"""Builds every published table, checks them all, and only then replaces the day."""

import logging
from collections import Counter
from datetime import UTC, datetime
from functools import partial
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from relcascade.cascade.bounds import MIN_AUDITED
from relcascade.config.running import Metrics
from relcascade.config.stages import HUMAN
from relcascade.daily.attribution import routing_attribution
from relcascade.daily.labels import labelled_pairs, overridden, training_data, unscorable_pairs
from relcascade.daily.lists import rejected_pair_rows
from relcascade.metrics.aggregates import join_matching_nulls
from relcascade.metrics.audit import audited_labels
from relcascade.metrics.defects import defect_totals, with_defect_chance
from relcascade.metrics.on_spark import measure_queries, whole_queries
from relcascade.metrics.per_day import daily_ndcg, root_cause_totals, with_audit
from relcascade.quality import drift, integrity, regression
from relcascade.quality.baseline import Baseline
from relcascade.quality.check import Check
from relcascade.quality.record import enforce_checks, load_baseline
from relcascade.quality.timing import timing_checks
from relcascade.release import Releases
from relcascade.tables import published
from relcascade.tables.table import PAIR, RATED_PAIR, Table
from relcascade.tables.working import DECISIONS, PAIRS, REJECTED_ROWS, RESULTS, RUNS
from relcascade.warehouse.frames import Persist, Rows, collect_dicts, persisting, run_in_parallel
from relcascade.warehouse.human_labels import HumanLabels
from relcascade.warehouse.period import Period, measurement_change
from relcascade.warehouse.run import Run
from relcascade.warehouse.store import Warehouse

log = logging.getLogger(__name__)

Tables = dict[Table, DataFrame]

_AUDIT_COLUMNS = {
    published.QUERY_NDCG: ["audited", "human_ndcg"],
    published.DAILY_NDCG: ["audited_queries", "human_ndcg", "corrected_ndcg", "corrected_low", "corrected_high"],
}


def publish(warehouse: Warehouse, run: Run) -> None:
    with persisting() as persist:
        publication = _Publication(warehouse, run, persist)
        tables, summary = publication.build()
        publication.commit(tables)
    row = {**summary, "metrics": warehouse.settings.metrics.model_dump_json(), "published_at": datetime.now(UTC)}
    warehouse.replace_day(published.PUBLISHED_DAYS, run, warehouse.rows(published.PUBLISHED_DAYS, [row]))
    log.info("Published %s labels for %s, as run %s.", f"{summary['labels']:,}", run.day, run.run_id)


def publish_audit(warehouse: Warehouse, run: Run, metrics: Metrics, without: str) -> None:
    """Brings an audit into a published day. It changes the audit's own columns, and no other figure."""
    warehouse.refuse_if_superseded(published.LABELS, run)
    with persisting() as persist:
        publication = _Publication(warehouse, run, persist, without)
        texts = publication.pairs.select(*PAIR, "product_text")
        labelled = persist(warehouse.read_run(published.LABELS, run).join(texts, PAIR, "left"))
        tables = publication.metrics(labelled, metrics)

        def refreshed(table: Table, columns: list[str]) -> DataFrame:
            key = [name for name in table.key if name != "day"]
            stored = warehouse.read_run(table, run, frozen=True).drop(*columns)
            return join_matching_nulls(stored, tables[table].select(*key, *columns), key)

        publication.commit({table: refreshed(table, columns) for table, columns in _AUDIT_COLUMNS.items()})
        (audited,) = tables[published.DAILY_NDCG].agg(F.max("audited_queries")).collect()[0]
        if audited >= MIN_AUDITED:
            outcome = "The day's corrected_ndcg now rests on them."
        else:
            outcome = f"The day has no corrected_ndcg, which needs {MIN_AUDITED - audited} more."
        log.info("People have graded every result of %s queries of %s. %s", f"{audited:,}", run.day, outcome)
        enforce_checks(warehouse, run, "audit", publication.audit_checks(labelled))


class _Publication:
    def __init__(self, warehouse: Warehouse, run: Run, persist: Persist, without: str = "") -> None:
        self._warehouse, self._run, self._persist, self._settings = warehouse, run, persist, warehouse.settings
        self._release = Releases(self._settings.storage.releases).load(run.release)
        self._human_labels, self._results, self.pairs, self._extracted, _ = run_in_parallel(
            lambda: HumanLabels(warehouse, self._release.scale, without),
            lambda: warehouse.read_run(RESULTS, run),
            lambda: warehouse.read_run(PAIRS, run),
            lambda: warehouse.read_run(RUNS, run).collect()[0],
            lambda: warehouse.refuse_if_superseded(published.PUBLISHED_DAYS, run),
        )

    def commit(self, tables: Tables) -> None:
        run_in_parallel(
            *(partial(self._warehouse.replace_day, table, self._run, rows) for table, rows in tables.items())
        )

    def build(self) -> tuple[Tables, dict[str, Any]]:
        """Returns the tables and the day's row of `published_days`. Raises if a blocking check fails."""
        warehouse, release, decisions = self._warehouse, self._release, self._warehouse.read_run(DECISIONS, self._run)
        labelled = labelled_pairs(self.pairs, decisions)
        if overrides := self._human_labels.overrides(release.template):
            labelled = overridden(labelled, self.pairs, overrides, release.scale.size)
        labelled = self._persist(labelled)
        unscorable = rejected_pair_rows(self._results, unscorable_pairs(self.pairs, decisions, labelled))
        counts, metrics, _ = run_in_parallel(
            lambda: collect_dicts(drift.label_counts(labelled)),
            lambda: self.metrics(labelled, self._settings.metrics),
            lambda: warehouse.replace_run(REJECTED_ROWS, self._run, unscorable, step="publish"),
        )
        decided = sum((Counter({row["decided_by"]: row["count"]}) for row in counts), Counter[str]())
        attribution = routing_attribution(self.pairs, decisions, release.stages, decided)
        reserved, k = self._human_labels.reserved_queries(), self._settings.metrics.k[0]
        tables = {
            published.LABELS: labelled.drop("product_text", "best_position", "impressions"),
            published.ROUTING_ATTRIBUTION: warehouse.rows(published.ROUTING_ATTRIBUTION, attribution),
            published.TRAINING_DATA: training_data(labelled, reserved, release.scale, k),
            published.DEFECTS: defect_totals(with_defect_chance(self._results, labelled, self._settings.metrics, PAIR)),
            **metrics,
        }
        return tables, self._check(tables, labelled, counts) | {"labels": decided.total()}

    def metrics(self, labelled: DataFrame, metrics: Metrics) -> Tables:
        scale, persist, audited = self._release.scale, self._persist, None
        measure = partial(measure_queries, metrics=metrics, scale=scale, rows=self._extracted["source_rows"])
        if audit := self._human_labels.audit([self._run.day]):
            human_graded = persist(audited_labels(labelled, audit, scale.size))
            audited = measure(self._results.join(human_graded, ["locale", "query"], "left_semi"), human_graded)
        measured = persist(with_audit(measure(self._results, labelled), audited))
        causes = measured.where(F.col("k") == metrics.k[0])
        return {
            published.QUERY_NDCG: whole_queries(measured, published.QUERY_NDCG.types),
            published.DAILY_NDCG: persist(daily_ndcg(measured)),
            published.ROOT_CAUSES: whole_queries(causes, published.ROOT_CAUSES.types),
            published.ROOT_CAUSE_TOTALS: root_cause_totals(causes),
        }

    def audit_checks(self, labelled: DataFrame) -> list[Check]:
        if (grades := self._human_labels.audit_grades()) is None:
            return []
        by_models = labelled.where(F.col("decided_by") != HUMAN)
        return drift.audit_checks(by_models.join(grades, RATED_PAIR, "inner"), self._release)

    def _ndcg_checks(self, today: DataFrame, baseline: Baseline) -> list[Check]:
        """Compares today with those earlier days that were measured in the same way."""
        metrics = self._settings.metrics
        own = {"release": self._run.release, "metrics": metrics.model_dump_json()}
        days = [day for day in baseline.days if not measurement_change(self._warehouse, day, own)]
        if not days:
            return []
        earlier = Period(self._warehouse, days).read(published.QUERY_NDCG)
        at_first_k = F.col("k") == metrics.k[0]
        changes = regression.query_changes(earlier.where(at_first_k), today.where(at_first_k))
        return regression.ndcg_checks(changes, metrics.k[0], (days[-1]["day"], self._run.day), self._settings.checks)

    def _check(self, tables: Tables, labelled: DataFrame, counts: Rows) -> dict[str, Any]:
        warehouse, run, bounds = self._warehouse, self._run, self._settings.checks
        extracted = self._extracted
        stands_for = F.coalesce("source_rows", F.lit(1))  # An older relcascade may have extracted the run.
        rejected = warehouse.read_run(REJECTED_ROWS, run).agg(F.sum(stands_for)).collect()[0][0] or 0
        baseline, *found = run_in_parallel(
            lambda: load_baseline(warehouse, run),
            lambda: integrity.key_checks(published.LABELS, tables[published.LABELS]),
            lambda: [integrity.accounting_check(extracted["source_rows"], rejected, self._results, labelled)],
            lambda: integrity.value_checks(labelled, self._release.scale.size),
        )
        if all(check.passed for checks in found for check in checks):  # Metrics can't be computed from broken labels.
            by_query = tables[published.QUERY_NDCG]
            found += run_in_parallel(
                lambda: baseline.checks(partial(self._ndcg_checks, by_query)),
                # The remaining tables take their keys from this one or from the labels.
                lambda: integrity.key_checks(published.QUERY_NDCG, by_query),
                lambda: self.audit_checks(labelled),
            )
        profile = {**(extracted["profile"] or {}), **drift.label_profile(counts)}
        checks = [
            *(check for checks in found for check in checks),
            *baseline.checks(lambda days: drift.label_checks(profile, days, bounds, labelled)),
            *timing_checks(self._release, extracted["due_at"], bounds, datetime.now(UTC)),
        ]
        enforce_checks(warehouse, run, "publish", checks)
        return {"source_rows": extracted["source_rows"], "rejected_rows": rejected, "profile": profile}
