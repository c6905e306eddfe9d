"""Hashes a training's examples and settings, to tell whether a stored model is still up to date.

Model cards store the hash, so it must stay the same when relcascade is upgraded or the project's folder moves.
"""

import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from relcascade.config.data import Template
from relcascade.config.settings import Settings
from relcascade.config.stages import Stage
from relcascade.models.card import Card
from relcascade.section import Section

_STAGE_FIELDS = {"model", "layers", "match_marks", "max_length", "lora", "training"}
# Stored fingerprints include these fields even at their defaults. Adding a name here would invalidate all of them.
_ORIGINAL_FIELDS = {
    *("model", "layers", "match_marks", "max_length", "lora", "r", "alpha", "product", "prompt"),
    *("training", "epochs", "batch_size", "learning_rate", "dropout", "seed", "checkpoint_steps"),
    *("mixed_precision", "gradient_checkpointing"),
}


def new_card(settings: Settings, stage: Stage, examples: pd.DataFrame, teacher_labels: pd.DataFrame | None) -> Card:
    return Card(
        template=settings.template,
        scale=settings.scale,
        split=settings.labels.split,
        max_length=stage.max_length,
        match_marks=stage.match_marks,
        base_model=stage.model,
        kept_layers=stage.kept_layers,
        fingerprint=fingerprint(examples, recipe(stage, settings.template)),
        distilled_from=None if teacher_labels is None else fingerprint(teacher_labels),
    )


def is_up_to_date(stored: Card, wanted: Card, stage: Stage, examples: pd.DataFrame, folder: Path) -> bool:
    """`folder` is the stage's place in the project's folder of models."""
    if moved_with_project(stored.base_model, stage.model, folder):
        old_recipe = recipe(stage.model_copy(update={"model": stored.base_model}), wanted.template)
        old_place = {"base_model": stored.base_model, "fingerprint": fingerprint(examples, old_recipe)}
        wanted = wanted.model_copy(update=old_place)
    return stored == wanted


def fingerprint(examples: pd.DataFrame, recipe: str = "") -> str:
    digest = hashlib.sha256(np.stack(examples["target"]).tobytes())
    digest.update(pd.util.hash_pandas_object(examples[["query", "product_text"]], index=False).to_numpy())
    digest.update(recipe.encode())
    return digest.hexdigest()[:16]


def recipe(stage: Stage, template: Template) -> str:
    """The settings that affect training, as JSON. A newer setting is included only if it differs from its default."""
    training = stage.model_dump_json(include=_STAGE_FIELDS, exclude=_added_defaults(stage))
    return training + template.model_dump_json(exclude=_added_defaults(template))


def _added_defaults(section: Section) -> dict[str, Any]:
    """The newer settings that are at their defaults, in the nested form that pydantic's `exclude` takes."""
    excluded: dict[str, Any] = {}
    for name, field in type(section).model_fields.items():
        value = getattr(section, name)
        if name not in _ORIGINAL_FIELDS and value == field.get_default(call_default_factory=True):
            excluded[name] = True
        elif isinstance(value, Section):
            excluded[name] = _added_defaults(value)
    return excluded


def moved_with_project(old: str, new: str, trained: Path) -> bool:
    """True if a base model's old and new paths differ only in the project's folder, which also contains `trained`."""
    if not (Path(old).is_absolute() and Path(new).is_absolute()):
        return False
    project = os.path.commonpath([new, trained.absolute()])
    return not Path(old).is_relative_to(project) and old.endswith(f"{os.sep}{Path(new).relative_to(project)}")
