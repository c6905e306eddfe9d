"""Fine-tunes the stages on the imported labels."""

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
import pandas as pd

from relcascade.config.settings import Settings
from relcascade.config.stages import Stage
from relcascade.errors import UserError
from relcascade.models.card import Card
from relcascade.models.finetune import finetune
from relcascade.models.pretrained import base_config
from relcascade.training.distill import label_with_teacher
from relcascade.training.examples import training_examples
from relcascade.warehouse.store import Warehouse

log = logging.getLogger(__name__)

MIN_EXAMPLES = 100

Connect = Callable[[Sequence[Stage]], AbstractContextManager[Warehouse]]


def train(settings: Settings, connect: Connect, stages: Sequence[Stage], distill: bool = True) -> None:
    """`connect` opens a warehouse whose executors can score the given stages. We close it while a model trains, so
    that idle executors hold no GPU."""
    for stage in stages:  # We check every model's name now, so that a typo in the last one fails before any training.
        base_config(stage)
    with connect(()) as warehouse:
        examples = _examples(warehouse)
    largest = settings.stages[-1]
    if distill and largest not in stages and not Card.exists(Path(settings.storage.models, largest.name)):
        log.info("Stage %s is not trained yet, so there is no model to distil from.", largest.name)
        distill = False
    students = [stage for stage in stages if distill and stage != largest]
    for stage in stages:
        if stage not in students:
            _train(settings, stage, examples)
    if students:
        with connect([largest]) as warehouse:
            teacher_labels = label_with_teacher(warehouse, examples)
        for stage in students:
            _train(settings, stage, examples, teacher_labels)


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


def _train(
    settings: Settings, stage: Stage, examples: pd.DataFrame, teacher_labels: pd.DataFrame | None = None
) -> None:
    folder = Path(settings.storage.models, stage.name)
    pairs = len(examples if teacher_labels is None else teacher_labels)
    log.info("Stage %s fine-tunes %s on %s pairs", stage.name, stage.model, f"{pairs:,}")
    trained = finetune(settings, stage, examples, folder, teacher_labels=teacher_labels)
    log.info("Stage %s is %s in %s", stage.name, "trained" if trained else "up to date", folder)
