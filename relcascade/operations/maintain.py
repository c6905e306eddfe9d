"""Drops data that no run or reader needs any more, and compacts the rest."""

import logging
from datetime import UTC, datetime, timedelta
from functools import partial

from pyspark.sql import functions as F

from relcascade.release import Releases
from relcascade.tables.history import HUMAN_LABELS, STAGE_SCORES
from relcascade.tables.published import PUBLISHED, PUBLISHED_DAYS
from relcascade.tables.table import Table
from relcascade.tables.working import DECISIONS, DEFERRED_PAIRS, RUNS, WORKING
from relcascade.warehouse.frames import run_in_parallel
from relcascade.warehouse.run import run_id_at
from relcascade.warehouse.store import TABLES, Warehouse

log = logging.getLogger(__name__)

_RELEASES_KEPT_WARM = 3


def maintain(warehouse: Warehouse, cutoff: datetime | None = None) -> None:
    """Leaves alone whatever was written or used since `cutoff`, which by default is `storage.keep_days` ago."""
    storage = warehouse.settings.storage
    cutoff = cutoff or datetime.now(UTC) - timedelta(days=storage.keep_days)
    _drop_scores(warehouse, cutoff)
    _drop_working_rows(warehouse, cutoff)
    Releases(storage.releases).drop_shared(cutoff)
    run_in_parallel(
        *(partial(_expire_and_compact, warehouse, table, cutoff) for table in TABLES if table is not HUMAN_LABELS)
    )


def _drop_working_rows(warehouse: Warehouse, cutoff: datetime) -> None:
    """Drops the rows of runs that a newer run has replaced. Any other unpublished run may still need its rows."""
    live = warehouse.read(PUBLISHED_DAYS).where(F.col("published_at") < F.lit(cutoff))
    live = live.select("day", F.col("run_id").alias("live"))
    for table in WORKING:
        # A published run keeps its results and pairs, because comparisons, audits and exports read them.
        spent = "run_id <= live" if table in (DECISIONS, DEFERRED_PAIRS) else "run_id < live"
        runs = warehouse.metadata(table, "partitions").select("partition.day", "partition.run_id").distinct()
        if old := [run_id for (run_id,) in runs.join(live, "day", "inner").where(spent).select("run_id").collect()]:
            warehouse.drop_partitions(table, F.col("run_id").isin(old))
            log.info("Dropped the rows of %d old runs from %s.", len(old), table.name)


def _drop_scores(warehouse: Warehouse, cutoff: datetime) -> None:
    releases = Releases(warehouse.settings.storage.releases)
    pinned = warehouse.read(RUNS).where(F.col("run_id") >= run_id_at(cutoff)).select("release").distinct().collect()
    wanted = {*releases.promoted()[-_RELEASES_KEPT_WARM:], *(name for (name,) in pinned)}
    # Loading a damaged release raises an error on purpose: without its manifest, we can't tell which scores it needs.
    kept = [*map(releases.load, wanted), *(each for each in releases.readable() if each.built_at >= cutoff)]
    in_use = {stage.model_version for release in kept for stage in release.trained_stages}
    latest = warehouse.read(STAGE_SCORES).groupBy("model_version").agg(F.max("scored_at") < F.lit(cutoff))
    if retired := [version for version, is_old in latest.collect() if is_old and version not in in_use]:
        warehouse.drop_partitions(STAGE_SCORES, F.col("model_version").isin(retired))
        log.info("Dropped the cached scores of %d retired models.", len(retired))
    expired = cutoff.astimezone(UTC) - timedelta(days=warehouse.settings.scoring.cache_days)
    too_old = F.col("scored_at") < F.lit(datetime(expired.year, expired.month, 1, tzinfo=UTC))
    if not warehouse.read(STAGE_SCORES).where(too_old).isEmpty():
        warehouse.drop_partitions(STAGE_SCORES, too_old)


def _expire_and_compact(warehouse: Warehouse, table: Table, cutoff: datetime) -> None:
    # The snapshot that was current at the cutoff stays, since a reader may have opened it later.
    history = warehouse.metadata(table, "history").where(F.col("made_current_at") < F.lit(cutoff))
    (oldest_kept,) = history.agg(F.unix_millis(F.max("made_current_at"))).collect()[0]
    if not oldest_kept:
        return
    if warehouse.may_delete_files(table):
        if len(history.take(2)) > 1 and not _is_half_published(warehouse, table):
            expired = f"older_than => timestamp_millis({oldest_kept}), stream_results => true"
            warehouse.call("expire_snapshots", table, expired)
        # A file that is still being written looks like an orphan, so Iceberg requires files to be at least a day old.
        before = min(cutoff, datetime.now(UTC) - timedelta(days=2)).timestamp()
        orphans = f"older_than => timestamp_seconds({before:.0f}), prefix_listing => true"
        warehouse.call("remove_orphan_files", table, orphans)
    else:
        log.info("%s has gc.enabled=false, so its old snapshots and files are left to its catalog.", table.name)
    options = "map('partial-progress.enabled', 'true', 'delete-file-threshold', '1')"
    compacted = warehouse.call("rewrite_data_files", table, f"options => {options}")[0]
    log.info("Compacted %d files of %s into %d.", compacted[0], table.name, compacted[1])


def _is_half_published(warehouse: Warehouse, table: Table) -> bool:
    """True if a run replaced a day in this table but did not finish, so only an old snapshot holds the live day."""
    if table not in PUBLISHED:
        return False
    live = warehouse.read(PUBLISHED_DAYS).select("day", F.col("run_id").alias("live"))
    return not warehouse.read(table).join(live, "day", "inner").where("run_id != live").isEmpty()
