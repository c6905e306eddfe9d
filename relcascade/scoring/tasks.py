"""Splits the inputs that a model must score into Spark tasks, and commits their scores."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from relcascade.config.stages import Stage
from relcascade.models.card import StageModel
from relcascade.scoring.devices import local_gpu_tasks
from relcascade.scoring.udfs import score_inputs
from relcascade.tables.history import STAGE_SCORES
from relcascade.warehouse.frames import persisting
from relcascade.warehouse.launch import is_local
from relcascade.warehouse.store import Warehouse

log = logging.getLogger(__name__)

_TEXT = ("normalized_query", "product_text")
_ROWS_IN_A_TASK = 5000
# Local tasks are larger, because each writes a file, and more tasks than cores only serve to report progress.
_ROWS_IN_A_LOCAL_TASK = 25_000
_PROGRESS_STEPS, _FEWEST_ROWS_IN_A_STEP = 8, 2000
_PROGRESS_SECONDS = 30


def score_and_commit(warehouse: Warehouse, model: StageModel, inputs: DataFrame, count: int, run_id: str) -> None:
    """Scores the inputs in chunks and commits each, so that a retry repeats at most one chunk."""
    chunks = math.ceil(count / warehouse.settings.scoring.chunk_rows)
    stamp = {"model_version": F.lit(model.version), "run_id": F.lit(run_id), "scored_at": F.current_timestamp()}
    scored, start = warehouse.spark.sparkContext.accumulator(0), time.monotonic()

    def progress() -> str:  # The count lags, because Spark updates an accumulator only when a task ends.
        return f"has scored {scored.value:,} of {count:,} inputs after {time.monotonic() - start:,.0f} s"

    # Range partitioning puts a query's pairs in one task, where they share a prompt prefix, yet splits a huge query.
    # Without explicit partition counts, adaptive execution would merge a day of short rows into one task.
    with persisting() as persist, reporting(model.stage, progress):
        if chunks > 1:
            inputs = persist(inputs.repartitionByRange(chunks, *_TEXT).withColumn("chunk", F.spark_partition_id()))
        for chunk in range(chunks):
            log.info("Stage %s: scoring %s inputs, chunk %d of %d", model.stage.name, f"{count:,}", chunk + 1, chunks)
            rows = inputs.where(F.col("chunk") == chunk) if chunks > 1 else inputs
            rows = rows.repartitionByRange(_tasks(warehouse, model.stage, count // chunks), *_TEXT)
            scores = score_inputs(rows.sortWithinPartitions(*_TEXT), model, scored).where("probabilities IS NOT NULL")
            warehouse.append(STAGE_SCORES, scores.withColumns(stamp))


@contextmanager
def reporting(stage: Stage, progress: Callable[[], str]) -> Iterator[None]:
    """Logs the stage's progress from a thread, while this one waits for Spark."""
    done = Event()

    def report() -> None:
        while not done.wait(_PROGRESS_SECONDS):
            log.info("Stage %s %s", stage.name, progress())

    Thread(target=report, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _tasks(warehouse: Warehouse, stage: Stage, rows: int) -> int:
    context = warehouse.spark.sparkContext
    if is_local(context.master or "") and stage.spark.gpus:
        at_once = local_gpu_tasks(warehouse.spark, stage.spark.gpus)
        return min(stage.spark.tasks or at_once, at_once)
    if stage.spark.tasks:
        return stage.spark.tasks
    if is_local(context.master or ""):
        for_a_core = math.ceil(rows / context.defaultParallelism)
        for_progress = min(_PROGRESS_STEPS, for_a_core // _FEWEST_ROWS_IN_A_STEP)
        rounds = max(math.ceil(for_a_core / _ROWS_IN_A_LOCAL_TASK), for_progress)
        return rounds * context.defaultParallelism
    # Executors may still be joining, so the cores seen so far are only a lower bound.
    return max(context.defaultParallelism, rows // _ROWS_IN_A_TASK)
