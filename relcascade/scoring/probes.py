"""Loads each stage where the daily run would, to time it and to see what it answers to a few fixed pairs."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from pyspark import TaskContext
from pyspark.sql import SparkSession

from relcascade.models.card import StageModel
from relcascade.scoring.devices import run_task
from relcascade.scoring.udfs import timed_scores

Pairs = Sequence[tuple[str, str]]  # Each is a normalized query and a product text.

# A release stores each stage's probabilities for these. They are made up, so that it holds none of the users' queries.
REFERENCE_PAIRS = (
    ("red sofa", "Modern red sofa with three seats"),
    ("red sofa", "Large blue desk"),
    ("kettle", "Repair kit for a 1.7 l kettle, with 2 seals"),
    ("café chair", "Sturdy vintage chair in green, for a café or a garden. " * 8),
)
TIMED_PAIRS = {"cpu": 512, "gpu": 4096}
_TIMING_ROUNDS = 3


class Probe(NamedTuple):
    reference: np.ndarray  # probabilities, shaped (pairs, grades)
    seconds_per_pair: float
    dollars_per_pair: float


def probe_stages(spark: SparkSession, models: Sequence[StageModel], reference: Pairs, timed: Pairs = ()) -> list[Probe]:
    """One task takes all the CPU stages and one all the GPU stages, so that each kind is timed on one machine."""
    probes: dict[str, Probe] = {}
    for on_gpu in (False, True):
        if alike := [model for model in models if bool(model.stage.spark.gpus) == on_gpu]:
            pairs = timed[: TIMED_PAIRS["gpu" if on_gpu else "cpu"]]
            share = max(model.stage.spark.gpus for model in alike)
            probes |= run_task(spark, partial(_probe_each, alike, reference, pairs), share)
    return [probes[model.stage.name] for model in models]


def _probe_each(models: Sequence[StageModel], reference: Pairs, timed: Pairs) -> dict[str, Probe]:
    probes, task = {}, TaskContext.get()
    for model in models:
        answers = timed_scores(model, *zip(*reference, strict=True))[0].probabilities
        # The fastest round counts, since noise only adds time.
        rounds = (timed_scores(model, *zip(*timed, strict=True))[1] for _ in range(_TIMING_ROUNDS if timed else 0))
        seconds = min(rounds, default=0.0)
        # This task has its GPU to itself, so its time is that of a whole GPU, whatever its share.
        units = task.cpus() if task and not model.stage.spark.gpus else 1
        probes[model.stage.name] = Probe(answers, seconds, seconds * units * model.stage.spark.hourly_price / 3600)
    return probes
