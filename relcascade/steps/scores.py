"""Getting a model's probabilities: from `stage_scores` where it has them, and from the executors where not."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from threading import Event, Thread

from pyspark import Accumulator
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from relcascade.config.stages import Stage
from relcascade.models.card import StageModel
from relcascade.steps.udfs import scoring_udf
from relcascade.warehouse.frames import Keep, persisting
from relcascade.warehouse.lasting import STAGE_SCORES
from relcascade.warehouse.launch import is_local
from relcascade.warehouse.store import Warehouse

log = logging.getLogger(__name__)

_TEXT = ("normalized_query", "product_text")
INPUT = ("input_key", *_TEXT)
_ROWS_IN_A_TASK = 5000
# Only progress needs more tasks than one machine has cores, and each task leaves a file.
_ROWS_IN_A_LOCAL_TASK = 25_000
_PROGRESS_SECONDS = 30


def scores_for(warehouse: Warehouse, model: StageModel, inputs: DataFrame, run_id: str, keep: Keep) -> DataFrame:
    """One committed score for each of the distinct `inputs`, except those that the model can't answer."""
    found = keep(scores_of(cache(warehouse, model.version), inputs))
    missing = keep(inputs.select(*INPUT).join(found, "input_key", "left_anti"))
    if not (count := missing.count()):
        return found
    _score(warehouse, model, missing, count, run_id)
    # The filter skips the files of all earlier runs, so a long history is read only once.
    return found.union(scores_of(cache(warehouse, model.version).where(F.col("run_id") == run_id), missing))


def cache(warehouse: Warehouse, version: str) -> DataFrame:
    """Older scores are ignored, which bounds what history costs a day."""
    since = datetime.now(UTC) - timedelta(days=warehouse.settings.scoring.cache_days)
    scores = warehouse.read_frozen(STAGE_SCORES)
    return scores.where((F.col("model_version") == version) & (F.col("scored_at") >= F.lit(since)))


def scores_of(cached: DataFrame, inputs: DataFrame) -> DataFrame:
    """Where concurrent runs scored a key twice, every reader picks the same row."""
    earliest = F.min(F.struct("scored_at", "run_id", "probabilities", "truncated", "seconds"))
    wanted = cached.join(inputs.select("input_key"), "input_key", "left_semi")
    return wanted.groupBy("input_key").agg(earliest.alias("score")).select("input_key", "score.*")


def _score(warehouse: Warehouse, model: StageModel, inputs: DataFrame, count: int, run_id: str) -> None:
    """Each chunk is one commit, so a retry pays again for one chunk at most."""
    chunks = math.ceil(count / warehouse.settings.scoring.chunk_rows)
    stamp = {"model_version": F.lit(model.version), "run_id": F.lit(run_id), "scored_at": F.current_timestamp()}
    # Ranges of the text keep a query's pairs together, to share their prefix, and yet split a huge query evenly.
    # The numbers are explicit, or adaptive execution folds a day of short rows into one task.
    with persisting() as keep, _progress(warehouse, model.stage, count) as scored:
        score = scoring_udf(model, scored)(*_TEXT)
        if chunks > 1:
            inputs = keep(inputs.repartitionByRange(chunks, *_TEXT).withColumn("chunk", F.spark_partition_id()))
        for chunk in range(chunks):
            log.info("Stage %s: scoring %s inputs, chunk %d of %d", model.stage.name, f"{count:,}", chunk + 1, chunks)
            rows = inputs.where(F.col("chunk") == chunk) if chunks > 1 else inputs
            rows = rows.repartitionByRange(_tasks(warehouse, model.stage, count // chunks), *_TEXT)
            scores = rows.sortWithinPartitions(*_TEXT).select("input_key", score.alias("score"))
            scores = scores.select("input_key", "score.*").where(F.col("probabilities").isNotNull())
            warehouse.append(STAGE_SCORES, scores.withColumns(stamp))


@contextmanager
def _progress(warehouse: Warehouse, stage: Stage, count: int) -> Iterator[Accumulator[int]]:
    """Spark reports what a task has added only when the task ends."""
    scored, done, start = warehouse.spark.sparkContext.accumulator(0), Event(), time.monotonic()

    def report() -> None:
        while not done.wait(_PROGRESS_SECONDS):
            figures = f"{scored.value:,} of {count:,} inputs after {time.monotonic() - start:,.0f} s"
            log.info("Stage %s: finished tasks hold %s", stage.name, figures)

    Thread(target=report, daemon=True).start()
    try:
        yield scored
    finally:
        done.set()


def _tasks(warehouse: Warehouse, stage: Stage, rows: int) -> int:
    context = warehouse.spark.sparkContext
    if stage.spark.tasks:
        return stage.spark.tasks
    if is_local(context.master or ""):  # Without a cluster manager, every task would take the same GPU.
        rounds = math.ceil(rows / context.defaultParallelism / _ROWS_IN_A_LOCAL_TASK)
        return 1 if stage.spark.gpus else rounds * context.defaultParallelism
    # Executors may still be joining, so the cores seen so far are only a floor.
    return max(context.defaultParallelism, rows // _ROWS_IN_A_TASK)
