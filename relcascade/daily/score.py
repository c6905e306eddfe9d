"""Runs one stage: scores the inputs that wait for it, then routes them by the committed scores."""

import logging

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from relcascade.daily.budget import over_budget_inputs
from relcascade.quality.record import enforce_checks
from relcascade.quality.scores import unscored_check
from relcascade.release import Release, Releases
from relcascade.scoring.cache import INPUT, scores_for
from relcascade.scoring.stage_models import released_model
from relcascade.scoring.udfs import with_decisions, without_history
from relcascade.tables.working import DECISIONS, DEFERRED_PAIRS, PAIRS
from relcascade.warehouse.frames import persisting, run_in_parallel
from relcascade.warehouse.run import Run
from relcascade.warehouse.store import Warehouse

log = logging.getLogger(__name__)


def score_stage(warehouse: Warehouse, run: Run, name: str) -> None:
    settings = warehouse.settings
    release = Releases(settings.storage.releases).load(run.release)
    index = release.stage_names.index(name)
    following = release.stage_names[index + 1 : index + 2]
    is_deferred, is_cached = F.col("outcome") == "deferred", F.coalesce(F.col("run_id") != run.run_id, F.lit(False))
    with persisting() as persist:
        waiting = persist(_waiting(warehouse, run, release, index))
        scores = scores_for(
            warehouse, released_model(settings, release, release.stages[index]), waiting, run.run_id, persist
        )
        own = {"cached": is_cached, "seconds": F.coalesce(F.when(~is_cached, F.col("seconds")), F.lit(0.0))}
        rows = persist(with_decisions(waiting, scores, release).withColumns(own))
        inputs, answered, cached = rows.agg(F.count("*"), F.count("probabilities"), F.count_if("cached")).collect()[0]
        if following and settings.budget.max_cost:
            rows = persist(_capped(warehouse, run, release, index + 1, rows))
        decisions = rows.select([column for column in DECISIONS.types if column not in ("day", "run_id", "stage")])
        unscored = unscored_check(name, inputs, answered, settings.checks, rows)
        run_in_parallel(
            lambda: warehouse.replace_run(DECISIONS, run, decisions, stage=name),
            lambda: enforce_checks(warehouse, run, f"score_{name}", [unscored]),
        )
        for stage in following:
            warehouse.replace_run(DEFERRED_PAIRS, run, rows.where(is_deferred).select(*INPUT, "history"), stage=stage)
    log.info("Stage %s graded %s inputs, of which %s came from the cache.", name, f"{inputs:,}", f"{cached:,}")


def _waiting(warehouse: Warehouse, run: Run, release: Release, index: int) -> DataFrame:
    if index > 0:
        return warehouse.read_run(DEFERRED_PAIRS, run, stage=release.stage_names[index], frozen=True)
    return without_history(warehouse.read_run(PAIRS, run).select(*INPUT).distinct())


def _capped(warehouse: Warehouse, run: Run, release: Release, index: int, rows: DataFrame) -> DataFrame:
    """Stops deferred inputs that exceed the budget, keeping their grade so far. One with no grade yet goes on."""
    deferred = rows.where("outcome = 'deferred' AND grade IS NOT NULL")
    pairs = warehouse.read_run(PAIRS, run).join(deferred, "input_key", "left_semi")
    over = over_budget_inputs(warehouse, run, release, index, pairs).withColumn("over", F.lit("capped"))
    return rows.join(over, "input_key", "left").withColumn("outcome", F.coalesce("over", "outcome"))
