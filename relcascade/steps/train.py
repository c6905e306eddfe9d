"""Fine-tuning the stages on the imported labels."""

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
import pandas as pd

from relcascade.config.settings import Settings
from relcascade.config.stages import Stage
from relcascade.errors import UserError
from relcascade.models.finetune import finetune
from relcascade.models.pretrained import base_config
from relcascade.steps.distill import taught_examples
from relcascade.steps.examples import labelled_inputs
from relcascade.warehouse.store import Warehouse

log = logging.getLogger(__name__)

MIN_EXAMPLES = 100

Connect = Callable[[Sequence[Stage]], AbstractContextManager[Warehouse]]


def train(settings: Settings, connect: Connect, stages: Sequence[Stage], distill: bool = False) -> None:
    """`connect` opens a warehouse that can score the given stages. It is closed while a model trains,
    so that idle executors hold no GPU."""
    for stage in stages:  # A wrong name in the last stage should not wait for the first to train.
        base_config(stage)
    with connect(()) as warehouse:
        examples = _examples(warehouse)
    largest = settings.stages[-1]
    students = [stage for stage in stages if distill and stage != largest]
    for stage in stages:
        if stage not in students:
            _train(settings, stage, examples)
    if students:
        with connect([largest]) as warehouse:
            taught = taught_examples(warehouse, examples)
        for stage in students:
            _train(settings, stage, examples, taught)


def _examples(warehouse: Warehouse) -> pd.DataFrame:
    examples = labelled_inputs(warehouse, "train")
    if len(examples) < MIN_EXAMPLES:
        raise UserError(
            f"Training needs at least {MIN_EXAMPLES} labelled pairs and has {len(examples)}, "
            "after the held-out queries are set aside. Import more labels."
        )
    masses = np.stack(examples["target"]).sum(axis=0)
    if unseen := [name for name, mass in zip(warehouse.settings.scale.names, masses, strict=True) if not mass]:
        raise UserError(
            f"No training label has the grade {', '.join(unseen)}, so no model could learn it. "
            "Import labels with that grade, or check [scale] in the settings."
        )
    return examples


def _train(settings: Settings, stage: Stage, examples: pd.DataFrame, taught: pd.DataFrame | None = None) -> None:
    folder = Path(settings.storage.models, stage.name)
    log.info("Stage %s: %s on %s pairs", stage.name, stage.model, f"{len(examples if taught is None else taught):,}")
    trained = finetune(settings, stage, examples, folder, taught=taught)
    log.info("Stage %s is %s in %s", stage.name, "trained" if trained else "up to date", folder)
