"""One stage of one run: score what the cache lacks, then route from the committed scores."""

import logging
import math
from datetime import datetime

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from relcascade.cascade.policy import Policy
from relcascade.config import Stage
from relcascade.quality.scores import unscored_check
from relcascade.release import Release, ReleasedStage, Releases
from relcascade.steps.cache import cache_horizon, cached_scores, scores_for
from relcascade.steps.checks import enforce
from relcascade.steps.udfs import routing_udf, scoring_udf
from relcascade.warehouse.lasting import STAGE_SCORES
from relcascade.warehouse.launch import is_local
from relcascade.warehouse.run import Run
from relcascade.warehouse.store import Warehouse
from relcascade.warehouse.working import DECISIONS, DEFERRED_PAIRS, PAIRS

log = logging.getLogger(__name__)

_INPUT = ("input_key", "normalized_query", "product_text")


def score_stage(warehouse: Warehouse, run: Run, name: str) -> None:
    release = Releases(warehouse.settings.storage.releases).load(run.release)
    if name not in release.stage_names:
        log.info("Release %s does not use stage %s", release.name, name)
        return
    index = release.stage_names.index(name)
    since = cache_horizon(warehouse)
    waiting = _waiting(warehouse, run, release, index).persist()
    try:
        scored = _score_missing(warehouse, run, release, release.stages[index], waiting, since)
        scores = scores_for(waiting, cached_scores(warehouse, release.stages[index].model_version, since))
        history = _with_history(waiting, scores, release.scale.size)
        warehouse.replace_run(DECISIONS, run, _decide(history, run, release), stage=name)
        decisions = warehouse.read_run(DECISIONS, run, stage=name)
        inputs, answered, deferred = decisions.agg(
            F.count("*"), F.count("probabilities"), F.count_if(F.col("outcome") == "deferred")
        ).collect()[0]
        enforce(warehouse, run, f"score_{name}", [unscored_check(name, inputs, answered, warehouse.settings.checks)])
        if name != release.stage_names[-1]:
            onward = _with_history(
                waiting, decisions.where(F.col("outcome") == "deferred"), release.scale.size, "inner"
            )
            warehouse.replace_run(
                DEFERRED_PAIRS, run, onward.select(*_INPUT, "history"), stage=release.stage_names[index + 1]
            )
    finally:
        waiting.unpersist()
    log.info("Stage %s: %s inputs, %s scored, %s deferred", name, f"{inputs:,}", f"{scored:,}", f"{deferred:,}")


def _waiting(warehouse: Warehouse, run: Run, release: Release, index: int) -> DataFrame:
    if index > 0:
        return warehouse.read_run(DEFERRED_PAIRS, run, stage=release.stage_names[index])
    inputs = warehouse.read_run(PAIRS, run).select(*_INPUT).distinct()
    return inputs.withColumn("history", F.array().cast("array<float>"))


def _score_missing(
    warehouse: Warehouse, run: Run, release: Release, released: ReleasedStage, waiting: DataFrame, since: datetime
) -> int:
    """Each chunk is one commit, so a retry pays again for one chunk at most."""
    settings = warehouse.settings
    stage = settings.stage(released.name)
    folder = Releases(settings.storage.releases).stage_folder(release, released.name)
    score = scoring_udf(folder, released.precision, stage)
    known = cached_scores(warehouse, released.model_version, since)
    missing = waiting.select(*_INPUT).join(known, "input_key", "left_anti").persist()
    try:
        count = missing.count()
        chunks = math.ceil(count / settings.scoring.chunk_rows)
        for chunk in range(chunks):
            log.info("Stage %s: scoring %s inputs, chunk %d of %d", stage.name, f"{count:,}", chunk + 1, chunks)
            rows = missing.where(F.pmod(F.xxhash64("normalized_query"), F.lit(chunks)) == chunk)
            # An explicit number, or adaptive execution folds a day of short rows into one task.
            rows = rows.repartition(_tasks(warehouse, stage, count // chunks), "normalized_query")
            scores = rows.select("input_key", score("normalized_query", "product_text").alias("score"))
            finite = scores.select("input_key", "score.*").where(F.col("probabilities").isNotNull())
            stamp = {"model_version": F.lit(released.model_version), "run_id": F.lit(run.run_id)}
            warehouse.append(STAGE_SCORES, finite.withColumns(stamp | {"scored_at": F.current_timestamp()}))
    finally:
        missing.unpersist()
    return count


def _tasks(warehouse: Warehouse, stage: Stage, rows: int) -> int:
    context = warehouse.spark.sparkContext
    if stage.spark.tasks:
        return stage.spark.tasks
    if is_local(context.master):  # Without a cluster manager, every task would take the same GPU.
        return 1 if stage.spark.gpus else context.defaultParallelism
    # Executors may still be joining, so the cores seen so far are only a floor.
    return max(context.defaultParallelism, rows // 5000)


def _with_history(waiting: DataFrame, scores: DataFrame, grades: int, how: str = "left") -> DataFrame:
    """Adds this stage's probabilities to `history`, as NaN where the model gave none."""
    latest = F.coalesce("probabilities", F.array_repeat(F.lit(math.nan).cast("float"), grades))
    return waiting.join(scores, "input_key", how).withColumn("history", F.concat("history", latest))


def _decide(history: DataFrame, run: Run, release: Release) -> DataFrame:
    decide = routing_udf(Policy.model_validate(release.policy), release.scale.size)
    cached = F.coalesce(F.col("run_id") != run.run_id, F.lit(False))
    return (
        history.select(
            "input_key",
            "probabilities",
            "truncated",
            cached.alias("cached"),
            F.coalesce(F.when(~cached, F.col("seconds")), F.lit(0.0)).alias("seconds"),
            decide("history").alias("decision"),
        )
        .select("*", "decision.*")
        .drop("decision")
    )
