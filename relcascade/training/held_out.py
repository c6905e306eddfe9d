"""Scores and times the stages on the held-out labels, with the same executors and scorer as the daily run."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame

from relcascade.cascade.sample import Sample
from relcascade.errors import UserError
from relcascade.models.card import StageModel
from relcascade.scoring.cache import scores_for
from relcascade.scoring.stage_models import require_fitting_card, trained_model
from relcascade.scoring.udfs import timing_udf
from relcascade.tables.working import PAIRS
from relcascade.training.examples import labelled_inputs
from relcascade.warehouse.frames import persisting
from relcascade.warehouse.store import Warehouse

MIN_PAIRS = 50
_TIMED_PAIRS = 512
_TIMED_PAIRS_ON_GPU = 4096


@dataclass(frozen=True)
class HeldOut:
    inputs: pd.DataFrame  # one row for each of the sample's pairs
    sample: Sample
    models: list[StageModel]
    seconds: list[float]  # each stage's time for one pair

    def rows(self, split: str) -> np.ndarray:
        return self.inputs["split"].to_numpy() == split


def held_out(warehouse: Warehouse, models: Sequence[StageModel] = ()) -> HeldOut:
    """Scores the latest `labels.window` held-out pairs with `models`, which default to the latest trained ones."""
    settings = warehouse.settings
    models = list(models) or [trained_model(settings, stage) for stage in settings.stages]
    for model in models:
        require_fitting_card(settings, model)
    inputs = labelled_inputs(warehouse, "fit", "certify")
    inputs = inputs.sort_values(["labelled_at", "input_key"]).tail(settings.labels.window).sort_index()
    for split in ("fit", "certify"):
        if (count := (inputs["split"] == split).sum()) < MIN_PAIRS:
            raise UserError(
                f"The '{split}' queries have {count} labelled pairs, and at least {MIN_PAIRS} are needed. "
                f"Import more labels, or raise labels.split.{split} and train again."
            )
    queries = pd.factorize(inputs["query"])[0]
    stacked = score_pairs(warehouse, models, inputs)
    timed = inputs.iloc[np.argsort(queries, kind="stable")]  # The daily run also scores pairs grouped by query.
    seconds = _seconds_per_pair(warehouse, models, timed)
    sample = Sample(stacked, inputs["grade"].to_numpy(), queries, np.array(seconds) / seconds[-1])
    return HeldOut(inputs, sample, models, seconds)


def score_pairs(warehouse: Warehouse, models: Sequence[StageModel], inputs: pd.DataFrame) -> np.ndarray:
    """Returns probabilities shaped (inputs, models, grades). `inputs` has `input_key`, `query` and `product_text`."""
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
    rows = inputs[["input_key", "query", "product_text"]].rename(columns={"query": "normalized_query"})
    return warehouse.rows(PAIRS, rows.to_dict("records"))


def _seconds_per_pair(warehouse: Warehouse, models: Sequence[StageModel], inputs: pd.DataFrame) -> list[float]:
    """Times all stages in one Spark task, so that they run on the same machine and only one worker loads torch."""
    counts = [_TIMED_PAIRS_ON_GPU if model.stage.spark.gpus else _TIMED_PAIRS for model in models]
    seconds = (
        timing_udf(model, count)("normalized_query", "product_text")
        for model, count in zip(models, counts, strict=True)
    )
    return list(_to_spark(warehouse, inputs[: max(counts)]).coalesce(1).select(*seconds).collect()[0])
