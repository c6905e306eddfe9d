"""Scores and times a pandas frame of pairs on the executors, with the same scorer and cache as the daily run."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame

from relcascade.errors import UserError
from relcascade.models.card import StageModel
from relcascade.scoring.cache import scores_for
from relcascade.scoring.udfs import timing_udf
from relcascade.tables.working import PAIRS
from relcascade.warehouse.frames import persisting
from relcascade.warehouse.store import Warehouse

INPUT_COLUMNS = ["input_key", "query", "product_text"]
_TIMED_PAIRS = 512
_TIMED_PAIRS_ON_GPU = 4096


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
    rows = inputs[INPUT_COLUMNS].rename(columns={"query": "normalized_query"})
    return warehouse.rows(PAIRS, rows.to_dict("records"))


def seconds_per_pair(warehouse: Warehouse, models: Sequence[StageModel], inputs: pd.DataFrame) -> list[float]:
    """Times all stages in one Spark task, so that they run on the same machine and only one worker loads torch."""
    counts = [_TIMED_PAIRS_ON_GPU if model.stage.spark.gpus else _TIMED_PAIRS for model in models]
    seconds = (
        timing_udf(model, count)("normalized_query", "product_text")
        for model, count in zip(models, counts, strict=True)
    )
    return list(_to_spark(warehouse, inputs[: max(counts)]).coalesce(1).select(*seconds).collect()[0])
