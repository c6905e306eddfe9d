"""The study of a project's held-out labels, or of a file of stored probabilities."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from relcascade.cascade.figures import Figures
from relcascade.cascade.study import Study
from relcascade.config.data import Split
from relcascade.config.settings import load_settings
from relcascade.config.stages import Routing
from relcascade.errors import UserError
from relcascade.exchange.probabilities import read_probabilities
from relcascade.names import suggestion

log = logging.getLogger(__name__)


def study_of_file(path: Path, costs: list[float], goal: dict[str, Any], slices: list[str]) -> Figures:
    sample, stages, rows = read_probabilities(path, costs)
    return Study(sample, stages, Routing(**goal), Split()).run(_slices(rows, slices))


def study_of_project(goal: dict[str, Any], slices: list[str], untuned: bool) -> Figures:
    """`goal` has the settings of [routing] that the command line overrules."""
    from relcascade.steps.held_out import held_out  # A file's study needs no Spark.
    from relcascade.warehouse.store import open_warehouse

    settings = load_settings()
    with open_warehouse(settings, settings.stages) as warehouse:
        labels = held_out(warehouse)
    names = [stage.name for stage in settings.stages]
    study = Study(labels.sample, names, settings.routing.model_copy(update=goal), settings.labels.split)
    kept = {name: labels.inputs["slices"].str[place] for place, name in enumerate(settings.labels.slices)}
    by, features = _slices(labels.inputs[["query", "locale"]].assign(**kept), [*kept, *slices]), None
    if untuned:
        from relcascade.models.untuned import untuned_features  # It loads torch.

        log.info("Running %s as it was before fine-tuning", settings.stages[-1].model)
        texts = labels.inputs["query"].tolist(), labels.inputs["product_text"].tolist()
        features = untuned_features(settings, settings.stages[-1], *texts)
    return study.run(by, features, [stage.threshold for stage in settings.stages])


def _slices(rows: pd.DataFrame, named: list[str]) -> dict[str, np.ndarray]:
    """The named columns, the locale if there are several, and the length of the query."""
    if unknown := [name for name in named if name not in rows]:
        raise UserError(f"There is no column '{unknown[0]}' to slice by. {suggestion(unknown[0], list(rows))}")
    columns = ["locale"] * ("locale" in rows and rows["locale"].nunique() > 1) + named
    words = rows["query"].str.count(" ").clip(upper=4).map(["1", "2", "3", "4", "5+"].__getitem__)
    return {"query_words": words.to_numpy(str)} | {name: rows[name].astype(str).to_numpy(str) for name in columns}
