"""Fine-tunes the stages on the imported labels."""

import logging
import shutil
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from relcascade.config.settings import Settings
from relcascade.config.stages import Stage
from relcascade.errors import UserError
from relcascade.folders import is_url
from relcascade.models.card import Card, model_lock
from relcascade.models.tuning.finetune import finetune
from relcascade.models.tuning.fingerprint import is_up_to_date, new_card
from relcascade.models.tuning.pretrained import base_config, stage_device
from relcascade.scoring.stage_models import latest_location
from relcascade.training.distill import label_with_teacher
from relcascade.training.examples import training_examples
from relcascade.training.shared import SharedTraining
from relcascade.warehouse.launch import for_training, gpu_lock, is_local
from relcascade.warehouse.store import Warehouse
from relcascade.weights import Weights

log = logging.getLogger(__name__)

MIN_EXAMPLES = 100

Connect = Callable[[Sequence[Stage]], AbstractContextManager[Warehouse]]


def train(settings: Settings, connect: Connect, stages: Sequence[Stage], distill: bool = True) -> None:
    """`connect` opens a warehouse with the resources of the given stages. Each step opens its own, so that no executor
    sits idle on a GPU."""
    for stage in stages:  # We check every model's name now, so that a typo in the last one fails before any training.
        base_config(stage)
    with connect(()) as warehouse:
        master = warehouse.spark.sparkContext.master or ""
        for stage in stages if is_local(master) else ():
            stage_device(stage)  # Likewise, this raises if a stage asks for a GPU, and none works.
        examples = _examples(warehouse)
    fit = partial(train_stage, settings, connect, master, examples)
    largest = settings.stages[-1]
    if distill and largest not in stages and not latest_location(settings, largest):
        log.info("Stage %s is not trained yet, so there is no model to distil from.", largest.name)
        distill = False
    students = [stage for stage in stages if distill and stage != largest]
    for stage in sorted(stages, key=lambda stage: not stage.spark.gpus):  # A cluster without GPUs then fails first.
        if stage not in students:
            fit(stage)
    if students:
        with connect([largest]) as warehouse:
            teacher_labels = label_with_teacher(warehouse, examples)
        for stage in students:
            fit(stage, teacher_labels)


def _examples(warehouse: Warehouse) -> pd.DataFrame:
    examples = training_examples(warehouse)
    if len(examples) < MIN_EXAMPLES:
        raise UserError(
            f"Training needs at least {MIN_EXAMPLES} labelled pairs and has {len(examples)}, after the held-out "
            "queries are set aside. Import more labels, or get some from an LLM with `relcascade bootstrap`."
        )
    totals = np.stack(examples["target"]).sum(axis=0)
    if unseen := [name for name, total in zip(warehouse.settings.scale.names, totals, strict=True) if not total]:
        raise UserError(
            f"No training label has the grade {', '.join(unseen)}, so no model could learn it. "
            "Import labels with that grade, or check [scale] in the settings."
        )
    return examples


def train_stage(
    settings: Settings,
    connect: Connect,
    master: str,
    examples: pd.DataFrame,
    stage: Stage,
    teacher_labels: pd.DataFrame | None = None,
) -> None:
    """A GPU stage trains on a cluster's executor, and any other here. A model that other hosts need is only stored."""
    storage, rows = settings.storage, examples if teacher_labels is None else teacher_labels
    folder, weights = Path(storage.models, stage.name), Weights(storage.releases)
    card, location = new_card(settings, stage, examples, teacher_labels), latest_location(settings, stage)
    if location and is_up_to_date(Card.load(location), card, stage, examples, folder):
        log.info("Stage %s is up to date in %s", stage.name, location)
        return
    log.info("Stage %s fine-tunes %s on %s pairs", stage.name, stage.model, f"{len(rows):,}")
    on_executor = bool(stage.spark.gpus) and not is_local(master)
    if not (on_executor or is_url(storage.releases)):
        with gpu_lock(master, [stage]):
            finetune(settings, stage, examples, folder, teacher_labels=teacher_labels)
        weights.set_latest(storage.models, stage.name, None)
        log.info("Stage %s is trained in %s", stage.name, folder)
        return
    training = SharedTraining(stage, card, storage.releases).with_examples(rows)
    if on_executor:
        with connect([for_training(settings, stage)]) as warehouse:
            location = training.run_on_executor(warehouse.spark)
    else:
        with gpu_lock(master, [stage]):
            location = training.run()
    with model_lock(folder):
        weights.set_latest(storage.models, stage.name, weights.add(location, stage.name))
        shutil.rmtree(folder, ignore_errors=True)  # This host's own, older model would otherwise count as the latest.
    training.folder.remove_all()
    log.info("Stage %s is trained in %s", stage.name, location)
