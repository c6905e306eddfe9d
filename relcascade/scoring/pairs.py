"""Scores a pandas frame of pairs on the executors, with the same scorer and cache as the daily run."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from relcascade.errors import UserError
from relcascade.models.card import StageModel
from relcascade.scoring.cache import INPUT, scores_for
from relcascade.warehouse.frames import persisting
from relcascade.warehouse.store import Warehouse

INPUT_COLUMNS = ["input_key", "query", "product_text"]


def stage_probabilities(warehouse: Warehouse, model: StageModel, inputs: pd.DataFrame) -> np.ndarray:
    """Returns a row of probabilities for each of the `inputs`, which is NaN where the model gave no answer."""
    columns = [pa.array(inputs[name], pa.string()) for name in INPUT_COLUMNS]
    frame = warehouse.spark.createDataFrame(pa.table(columns, list(INPUT)))
    with persisting() as persist:
        found = (
            scores_for(warehouse, model, frame, "calibration", persist).select("input_key", "probabilities").toArrow()
        )
    rows = np.full((len(found) + 1, warehouse.settings.scale.size), np.nan)
    rows[:-1] = pc.list_flatten(found["probabilities"]).to_numpy().reshape(-1, rows.shape[1])
    return rows[pd.Index(found["input_key"].to_pandas()).get_indexer(inputs["input_key"])]


def score_pairs(warehouse: Warehouse, models: Sequence[StageModel], inputs: pd.DataFrame) -> np.ndarray:
    """Returns probabilities shaped (inputs, models, grades). `inputs` has the `INPUT_COLUMNS`."""
    columns = []
    for model in models:
        columns.append(stage_probabilities(warehouse, model, inputs))
        if (missing := np.isnan(columns[-1][:, 0])).any():
            raise UserError(
                f"Stage '{model.stage.name}' gives NaN probabilities for {missing.sum():,} of {len(missing):,} "
                f"pairs, such as one of the query {inputs['query'].iloc[missing.argmax()]!r}. It runs in "
                f"{model.precision}: set a wider `precision`, or train it again with a lower learning rate."
            )
    return np.stack(columns, axis=1)
