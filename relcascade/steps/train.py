"""Fine-tuning the stages on the imported labels."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from relcascade.config import Settings, Stage
from relcascade.errors import UserError
from relcascade.models.finetune import finetune
from relcascade.steps.human_labels import labelled_inputs
from relcascade.warehouse.store import Warehouse

log = logging.getLogger(__name__)

MIN_EXAMPLES = 100


def training_examples(warehouse: Warehouse) -> pd.DataFrame:
    examples = labelled_inputs(warehouse, "train")
    if len(examples) < MIN_EXAMPLES:
        raise UserError(
            f"Training needs at least {MIN_EXAMPLES} labelled pairs and has {len(examples)}, "
            "after the held-out queries are set aside. Import more labels."
        )
    names = warehouse.settings.scale.names
    if unseen := [name for name, mass in zip(names, np.stack(examples["target"]).sum(axis=0), strict=True) if not mass]:
        raise UserError(
            f"No training label has the grade {', '.join(unseen)}, so no model could learn it. "
            "Import labels with that grade, or check [scale] in the settings."
        )
    return examples


def train(settings: Settings, stages: Sequence[Stage], examples: pd.DataFrame) -> None:
    for stage in stages:
        folder = Path(settings.storage.models, stage.name)
        log.info("Stage %s: %s on %s labelled pairs", stage.name, stage.model, f"{len(examples):,}")
        trained = finetune(settings, stage, examples, folder)
        log.info("Stage %s is %s in %s", stage.name, "trained" if trained else "up to date", folder)
