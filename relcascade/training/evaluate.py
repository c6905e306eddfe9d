"""Runs `relcascade evaluate` on a project's held-out labels, or on a Parquet file of grades and probabilities."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from relcascade.cascade.figures import Figures
from relcascade.cascade.sample import UNLABELLED, Sample
from relcascade.cascade.study import Study
from relcascade.config.data import Split
from relcascade.config.settings import load_settings
from relcascade.config.stages import Routing
from relcascade.errors import UserError
from relcascade.models.text import normalize_query
from relcascade.names import fold, suggestion

log = logging.getLogger(__name__)

MAX_ROWS = 1_000_000
MAX_STAGES = 12
_LAYOUT = "It needs `query`, `grade`, and a list of probabilities in each of `stage_1`, `stage_2` and so on."
_SUM_TOLERANCE = 0.02


def study_of_file(path: Path, costs: list[float], goal: dict[str, Any], slices: list[str]) -> Figures:
    sample, stages, rows = read_probabilities(path, costs)
    names = [str(grade) for grade in range(sample.probabilities.shape[-1])]  # The file has no names for its grades.
    return Study(sample, stages, Routing(**goal), Split()).run(_slices(rows, slices)) | {"grade_names": names}


def study_of_project(goal: dict[str, Any], slices: list[str], untuned: bool, llms: list[str]) -> Figures:
    """`goal` holds the settings of [routing] that the command line overrides. `llms` are models to prompt."""
    from relcascade.scoring.devices import visible_gpus  # Imported here, so that evaluating a file needs no Spark.
    from relcascade.training.held_out import held_out
    from relcascade.training.prompted import prompted_baselines
    from relcascade.warehouse.store import open_warehouse

    settings = load_settings()
    names = [stage.name for stage in settings.stages]
    with open_warehouse(settings, settings.stages) as warehouse:
        labels = held_out(warehouse)
        study = Study(labels.sample.labelled, names, settings.routing.model_copy(update=goal), settings.labels.split)
        prompted = prompted_baselines(warehouse, labels, llms) if llms else {}
    is_labelled = labels.sample.grades != UNLABELLED
    inputs = labels.inputs[is_labelled]
    slice_names = () if labels.llm else settings.labels.slices  # Only a label file has such columns.
    stored = {name: inputs["slices"].str[place] for place, name in enumerate(slice_names)}
    slice_values, features = _slices(inputs[["query", "locale"]].assign(**stored), [*stored, *slices]), None
    if untuned and settings.stages[-1].spark.gpus and not visible_gpus():
        log.warning("The largest model is not measured before fine-tuning, because that needs a GPU on this host.")
    elif untuned:
        from relcascade.models.tuning.pretrained import untuned_features  # Imported here, because it loads torch.

        log.info("Running %s without fine-tuning, as a baseline", settings.stages[-1].model)
        texts = inputs["query"].tolist(), inputs["product_text"].tolist()
        features = untuned_features(settings, settings.stages[-1], *texts)
    thresholds = [stage.threshold for stage in settings.stages]
    only_certifying = labels.rows("certify") & ~labels.inputs["query"].isin(inputs["query"]).to_numpy()
    figures = study.run(slice_values, features, thresholds, labels.sample.take(only_certifying))
    return figures | {"grade_names": list(settings.scale.names), "llm": labels.llm, "prompted": prompted}


def _slices(rows: pd.DataFrame, named: list[str]) -> dict[str, np.ndarray]:
    """Each row's value in each slice: the query's length, the locale if there are several, and the named columns."""
    if unknown := [name for name in named if name not in rows]:
        raise UserError(f"There is no column '{unknown[0]}' to slice by. {suggestion(unknown[0], list(rows))}")
    columns = ["locale"] * ("locale" in rows and rows["locale"].nunique() > 1) + named
    words = rows["query"].str.count(" ").clip(upper=4).map(["1", "2", "3", "4", "5+"].__getitem__)
    return {"query_words": words.to_numpy(str)} | {name: rows[name].astype(str).to_numpy(str) for name in columns}


def read_probabilities(path: Path, costs: Sequence[float]) -> tuple[Sample, list[str], pd.DataFrame]:
    """Returns the sample, the names of its stages, and the file's rows with their queries normalized."""
    frame = _read_parquet(path)
    numbered = {int(match[1]): name for name in frame if (match := re.fullmatch(r"stage(\d+)", fold(name)))}
    stages = [numbered[number] for number in sorted(numbered)]
    frame = frame.rename(columns={name: fold(name) for name in frame if fold(name) in ("query", "grade")})
    if not (stages and {"query", "grade"} <= set(frame)) or frame.columns.has_duplicates:
        raise UserError(f"{path} has the columns {', '.join(frame)}. {_LAYOUT}")
    if len(costs) != len(stages) or len(stages) > MAX_STAGES:
        raise UserError(
            f"{path} has {len(stages)} stages and --costs has {len(costs)}. Give one cost for each, up to {MAX_STAGES}."
        )
    frame = frame.dropna(how="all")
    if frame.empty:
        raise UserError(f"{path} has no rows. Write one row for each labelled pair.")

    def reject(bad: np.ndarray, problem: str) -> None:
        if bad.any():
            raise UserError(
                f"{path}: {problem} in {bad.sum():,} row(s), first in row {frame.index[bad.argmax()] + 1}. "
                "Fix or remove those rows."
            )

    lengths = {name: frame[name].map(lambda cell: len(cell) if isinstance(cell, np.ndarray) else 0) for name in stages}
    size = max(int(lengths[stages[0]].mode()[0]), 2)
    matrices = []
    for name in stages:
        reject(lengths[name].to_numpy() != size, f"'{name}' is not a list of {size} probabilities")
        matrix = pd.to_numeric(np.concatenate(frame[name].tolist()), errors="coerce").reshape(-1, size).astype(float)
        reject(~np.isfinite(matrix).all(axis=1), f"'{name}' holds NaN or infinity")
        invalid = (matrix < 0).any(axis=1) | (abs(matrix.sum(axis=1) - 1) > _SUM_TOLERANCE)
        reject(invalid, f"'{name}' has values that are negative or don't sum to 1 (logits need a softmax)")
        matrices.append(matrix / matrix.sum(axis=1, keepdims=True))
    grades = pd.to_numeric(frame["grade"], errors="coerce")
    reject(~grades.isin(range(size)).to_numpy(), f"'grade' is not a whole number from 0 to {size - 1}")
    frame["query"] = normalize_query(pa.array(frame["query"].astype("string"), pa.string())).to_pylist()
    reject((frame["query"] == "").to_numpy(), "'query' is blank")
    queries = pd.factorize(frame["query"], sort=True)[0]
    return Sample(np.stack(matrices, axis=1), grades.to_numpy(int), queries, np.array(costs) / costs[-1]), stages, frame


def _read_parquet(path: Path) -> pd.DataFrame:
    try:
        if (rows := pq.read_metadata(path).num_rows) > MAX_ROWS:
            raise UserError(f"{path} has {rows:,} rows, and the limit is {MAX_ROWS:,}. Take a sample of its queries.")
        return pq.read_table(path).to_pandas(ignore_metadata=True)
    except (OSError, pa.ArrowException) as error:
        raise UserError(f"{path} can't be read as a Parquet file: {error}") from error
