"""Runs a function in Spark's tasks, and gives a GPU to each task that needs one, but to no other task of the job."""

import itertools
import math
import pickle
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
from filelock import FileLock, Timeout
from pyspark import SparkContext, SparkFiles, TaskContext
from pyspark.resource import ExecutorResourceRequests, ResourceProfile, ResourceProfileBuilder, TaskResourceRequests
from pyspark.sql import DataFrame, SparkSession

from relcascade.errors import UserError
from relcascade.warehouse.launch import EXECUTOR_GPU, GPU_SHARE, is_local, tasks_on_a_gpu

Result = TypeVar("Result")
Frames = Iterator[pd.DataFrame]

# Spark hands a task to any idle Python worker that has the same environment, and a worker keeps its model loaded. With
# this variable, GPU tasks get workers of their own, so a GPU never holds more models than it has tasks at a time.
_GPU_WORKER = "RELCASCADE_GPU_WORKER"


def map_frames(rows: DataFrame, function: Callable[[Frames], Frames], schema: str, gpus: float) -> DataFrame:
    """`mapInPandas`, where each task gets `gpus` GPUs."""
    mapper: Any = function
    if not gpus:
        return rows.mapInPandas(mapper, schema)
    context = rows.sparkSession.sparkContext
    profile = None if is_local(context.master or "") else _gpu_profile(context, _job_share(context, gpus))
    context.environment[_GPU_WORKER] = "1"
    try:
        return rows.mapInPandas(mapper, schema, profile=profile)
    finally:
        del context.environment[_GPU_WORKER]


def run_task(spark: SparkSession, function: Callable[[], Result], gpus: float = 0) -> Result:
    """Calls the function in one task. A user's error is raised here, so that Spark does not retry the task."""

    def call(frames: Frames) -> Frames:
        for _ in frames:
            try:
                outcome: object = function()
            except UserError as error:
                outcome = error
            yield pd.DataFrame({"outcome": [pickle.dumps(outcome)]})

    ((pickled,),) = map_frames(spark.range(1, numPartitions=1), call, "outcome binary", gpus).collect()
    if isinstance(outcome := pickle.loads(pickled), UserError):
        raise outcome
    return outcome


def _job_share(context: SparkContext, gpus: float) -> float:
    """All of a job's GPU stages take its largest share, because they use the same workers."""
    return max(gpus, float(context.getConf().get(GPU_SHARE, "0")))


@cache  # Spark would start new executors for each new profile, even for an equal one.
def _gpu_profile(context: SparkContext, gpus: float) -> ResourceProfile:
    """Asks for the tasks' GPUs. If the job's usual executors have none, it also asks for executors that do."""
    conf = context.getConf()
    cpus = int(conf.get("spark.task.cpus", "1"))
    share = gpus if gpus <= 0.5 else math.ceil(gpus)  # Spark takes only a share of at most a half, or whole GPUs.
    tasks = TaskResourceRequests().cpus(cpus).resource("gpu", share)
    builder = ResourceProfileBuilder().require(tasks)
    if conf.get(f"{EXECUTOR_GPU}.amount", "0") == "0":
        found_by = (conf.get(f"{EXECUTOR_GPU}.{name}", "") for name in ("discoveryScript", "vendor"))
        cores = tasks_on_a_gpu(gpus) * cpus
        builder.require(ExecutorResourceRequests().cores(cores).resource("gpu", 1, *found_by))
    return builder.build


def local_gpu_tasks(spark: SparkSession, gpus: float) -> int:
    """How many tasks fill this machine's GPUs. Without a cluster manager, nothing would hold back any further ones."""
    return max(_local_gpus(spark), 1) * tasks_on_a_gpu(_job_share(spark.sparkContext, gpus))


@cache
def _local_gpus(spark: SparkSession) -> int:
    return run_task(spark, visible_gpus, gpus=1)


def visible_gpus() -> int:
    from relcascade.models.scorer import working_gpus  # The driver of a scoring job never loads torch.

    return working_gpus()


def task_gpus() -> list[str]:
    """The GPUs that Spark gave this task. A local master gives none, so there the workers spread over all GPUs."""
    task = TaskContext.get()
    if task and "gpu" in task.resources():
        return task.resources()["gpu"].addresses
    return [str(_worker_number()[0] % max(visible_gpus(), 1))]


@cache
def _worker_number() -> tuple[int, FileLock]:
    """The lowest number that no other GPU worker of this job holds. The lock keeps it until this process ends."""
    for number in itertools.count():
        lock = FileLock(Path(SparkFiles.getRootDirectory(), f"gpu-worker-{number}.lock"))
        with suppress(Timeout):
            lock.acquire(blocking=False)
            break
    return number, lock
