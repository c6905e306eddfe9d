"""Trains a stage through the shared store, so that any host can start it, resume it and use its model.

The folder `training/STAGE-HASH` in `storage.releases` holds the examples and the latest checkpoint. The finished model
goes among the stored weights.
"""

import json
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import pandas as pd
from pyspark.sql import SparkSession

from relcascade.config.stages import Stage
from relcascade.folders import Folder, cache_folder
from relcascade.models.card import Card
from relcascade.models.tuning.finetune import run_training, write_examples
from relcascade.models.tuning.trainer import COMPLETE
from relcascade.release import TRAININGS
from relcascade.scoring.devices import run_task, task_gpus, visible_gpus
from relcascade.scoring.tasks import reporting
from relcascade.weights import Weights

_PROGRESS = "progress"
_NO_EXECUTOR = "waits for an executor with {} GPU(s). If the cluster is not just busy, run `relcascade doctor`."


@dataclass(frozen=True)
class SharedTraining:
    """All that a host needs to run one training. Both ways to run it return the location of the stored model."""

    stage: Stage
    card: Card
    releases: str
    stored_base: str | None = None  # where an executor finds a base model that is a folder on the driver's host

    @property
    def folder(self) -> Folder:
        name = f"{self.stage.name}-{self.card.training_id}-{self.stage.spark.training_gpus}"
        return Folder(self.releases) / TRAININGS / name

    def with_examples(self, examples: pd.DataFrame) -> Self:
        write_examples(examples, self.folder)
        self.folder.remove(_PROGRESS)
        return self

    def run_on_executor(self, spark: SparkSession) -> str:
        training, gpus = self, self.stage.spark.training_gpus
        if Path(self.stage.model).is_dir():
            base = Weights(self.releases).add(self.stage.model, "base").folder
            training = replace(self, stored_base=str(base))

        def progress() -> str:
            return self.folder.read(_PROGRESS).decode() if self.folder.has(_PROGRESS) else _NO_EXECUTOR.format(gpus)

        with reporting(self.stage, progress):
            return run_task(spark, training._run_in_task, gpus)

    def _run_in_task(self) -> str:
        self.folder.write(_PROGRESS, b"trains on an executor, whose log shows each step.")
        return self.run(_cuda_devices(task_gpus()))

    def run(self, gpus: Sequence[str] = ()) -> str:
        cache_folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="training-", dir=cache_folder()) as scratch:
            work, stage = Path(scratch), self.stage
            Folder(work).copy_from(self.folder)
            if self.stored_base:
                Folder(work / "base").copy_from(Folder(self.stored_base))
                stage = stage.model_copy(update={"model": str(work / "base")})
            run_training(stage, self.card, work, gpus=gpus, on_checkpoint=self._store_checkpoint)
            return str(Weights(self.releases).add(work / "model", stage.name).folder)

    def _store_checkpoint(self, checkpoint: Path) -> None:
        (stored := self.folder / checkpoint.name).copy_from(Folder(checkpoint))
        stored.write(COMPLETE, b"")
        for earlier in set(self.folder.folders()) - {checkpoint.name}:
            (self.folder / earlier).remove(COMPLETE)  # A checkpoint that is half removed must not look whole.
            (self.folder / earlier).remove_all()
        state = json.loads((checkpoint / "trainer_state.json").read_bytes())
        self.folder.write(_PROGRESS, f"has saved step {state['global_step']:,} of {state['max_steps']:,}.".encode())


def _cuda_devices(assigned: Sequence[str]) -> list[str]:
    """The task's GPUs as CUDA_VISIBLE_DEVICES names them. A container that isolates its GPUs numbers them from 0."""
    numbers = assigned if visible_gpus() > len(assigned) else [str(number) for number in range(len(assigned))]
    names = dict(enumerate(filter(None, os.environ.get("CUDA_VISIBLE_DEVICES", "").split(","))))
    return [names.get(int(number), number) for number in numbers]
