"""Scores a pandas frame of pairs on the executors, with the same scorer and cache as the daily run."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame

from relcascade.errors import UserError
from relcascade.models.card import StageModel
from relcascade.scoring.cache import INPUT, scores_for
from relcascade.warehouse.frames import persisting
from relcascade.warehouse.store import Warehouse

INPUT_COLUMNS = ["input_key", "query", "product_text"]


def score_pairs(warehouse: Warehouse, models: Sequence[StageModel], inputs: pd.DataFrame) -> np.ndarray:
    """Returns probabilities shaped (inputs, models, grades). `inputs` has the `INPUT_COLUMNS`."""
    frame, columns = _to_spark(warehouse, inputs), []
    for model in models:
        with persisting() as persist:
            scores = scores_for(warehouse, model, frame, "calibration", persist).select("input_key", "probabilities")
            found = scores.toArrow().to_pandas().set_index("input_key")["probabilities"].reindex(inputs["input_key"])
        if found.isna().any():
            raise UserError(
                f"Stage '{model.stage.name}' gives NaN probabilities for {found.isna().sum():,} of {len(found):,} "
                f"pairs, such as one of the query {inputs['query'].iloc[found.isna().argmax()]!r}. It runs in "
                f"{model.precision}: set a wider `precision`, or train it again with a lower learning rate."
            )
        columns.append(np.stack(found))
    return np.stack(columns, axis=1).astype(float)


def _to_spark(warehouse: Warehouse, inputs: pd.DataFrame) -> DataFrame:
    columns = [pa.array(inputs[name], pa.string()) for name in INPUT_COLUMNS]
    return warehouse.spark.createDataFrame(pa.table(columns, list(INPUT)))
