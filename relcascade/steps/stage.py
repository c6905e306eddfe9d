"""One stage of one run: score the inputs that wait for it, then route them from the committed scores."""

import logging

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from relcascade.quality.scores import unscored_check
from relcascade.release import Release, Releases
from relcascade.steps.budget import unaffordable
from relcascade.steps.checks import enforce
from relcascade.steps.models import released_model
from relcascade.steps.scores import INPUT, scores_for
from relcascade.steps.udfs import routed, without_history
from relcascade.warehouse.frames import persisting, together
from relcascade.warehouse.run import Run
from relcascade.warehouse.store import Warehouse
from relcascade.warehouse.working import DECISIONS, DEFERRED_PAIRS, PAIRS

log = logging.getLogger(__name__)


def score_stage(warehouse: Warehouse, run: Run, name: str) -> None:
    settings = warehouse.settings
    release = Releases(settings.storage.releases).load(run.release)
    index = release.stage_names.index(name)
    following = release.stage_names[index + 1 : index + 2]
    is_deferred, is_cached = F.col("outcome") == "deferred", F.coalesce(F.col("run_id") != run.run_id, F.lit(False))
    with persisting() as keep:
        waiting = keep(_waiting(warehouse, run, release, index))
        scores = scores_for(
            warehouse, released_model(settings, release, release.stages[index]), waiting, run.run_id, keep
        )
        own = {"cached": is_cached, "seconds": F.coalesce(F.when(~is_cached, F.col("seconds")), F.lit(0.0))}
        rows = keep(routed(waiting, scores, release).withColumns(own))
        inputs, answered, cached = rows.agg(F.count("*"), F.count("probabilities"), F.count_if("cached")).collect()[0]
        if following and settings.budget.max_cost:
            rows = keep(_capped(warehouse, run, release, index + 1, rows))
        decisions = rows.select([column for column in DECISIONS.types if column not in ("day", "run_id", "stage")])
        unscored = unscored_check(name, inputs, answered, settings.checks, rows)
        together(
            lambda: warehouse.replace_run(DECISIONS, run, decisions, stage=name),
            lambda: enforce(warehouse, run, f"score_{name}", [unscored]),
        )
        for stage in following:
            warehouse.replace_run(DEFERRED_PAIRS, run, rows.where(is_deferred).select(*INPUT, "history"), stage=stage)
    log.info("Stage %s: %s inputs, %s cached", name, f"{inputs:,}", f"{cached:,}")


def _waiting(warehouse: Warehouse, run: Run, release: Release, index: int) -> DataFrame:
    if index > 0:
        return warehouse.read_run(DEFERRED_PAIRS, run, stage=release.stage_names[index], frozen=True)
    return without_history(warehouse.read_run(PAIRS, run).select(*INPUT).distinct())


def _capped(warehouse: Warehouse, run: Run, release: Release, index: int, rows: DataFrame) -> DataFrame:
    """Those that can't go on keep their answer so far. The rare one that has none goes on regardless."""
    deferred = rows.where("outcome = 'deferred' AND grade IS NOT NULL")
    pairs = warehouse.read_run(PAIRS, run).join(deferred, "input_key", "left_semi")
    over = unaffordable(warehouse, run, release, index, pairs).withColumn("over", F.lit("capped"))
    return rows.join(over, "input_key", "left").withColumn("outcome", F.coalesce("over", "outcome"))
