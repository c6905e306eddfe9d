"""The pandas UDFs that score and route pairs. Executors import this module, so a loaded model outlives its task."""

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from pyspark import Accumulator
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from relcascade.cascade.calibrators import answered
from relcascade.cascade.policy import Policy
from relcascade.models.card import StageModel
from relcascade.release import Release
from relcascade.scoring.devices import Frames, map_frames, task_gpus

if TYPE_CHECKING:
    from relcascade.models.scorer import Scores

_SCORE = "input_key string, probabilities array<float>, truncated boolean, seconds double"
_DECISION = "outcome string, signal float, grade int, confidence float, calibrated array<float>"


def _rows_or_null(matrix: np.ndarray) -> list[np.ndarray | None]:
    return [row if finite else None for row, finite in zip(matrix, answered(matrix), strict=True)]


def timed_scores(model: StageModel, queries: Sequence[str], products: Sequence[str]) -> tuple["Scores", float]:
    """Returns the scores and the seconds per pair, not counting the time to load the model."""
    from relcascade.models.scorer import resident_scorer  # The driver never loads torch.

    scorer = resident_scorer(model, task_gpus() if model.stage.spark.gpus else ())
    start = time.perf_counter()
    scores = scorer.score(queries, products)
    return scores, (time.perf_counter() - start) / max(len(queries), 1)


def score_inputs(inputs: DataFrame, model: StageModel, scored: Accumulator[int]) -> DataFrame:
    """Returns each input's score. Its `probabilities` are null unless all are finite."""

    def score(frames: Frames) -> Frames:
        for rows in frames:
            scores, seconds = timed_scores(model, rows["normalized_query"].tolist(), rows["product_text"].tolist())
            scored.add(len(rows))
            probabilities = _rows_or_null(scores.probabilities)
            yield rows[["input_key"]].assign(probabilities=probabilities, truncated=scores.truncated, seconds=seconds)

    texts = inputs.select("input_key", "normalized_query", "product_text")
    return map_frames(texts, score, _SCORE, model.stage.spark.gpus)


def without_history(inputs: DataFrame) -> DataFrame:
    """Adds an empty `history`, the column in which `with_decisions` collects the probabilities of each stage."""
    return inputs.withColumn("history", F.array().cast("array<float>"))


def with_decisions(waiting: DataFrame, scores: DataFrame, release: Release) -> DataFrame:
    """Adds a stage's score and routing decision to each waiting input. A missing score enters `history` as NaN."""
    no_answer = F.array_repeat(F.lit(np.nan).cast("float"), release.scale.size)
    rows = waiting.join(scores, "input_key", "left")
    rows = rows.withColumn("history", F.concat("history", F.coalesce("probabilities", no_answer)))
    decide = routing_udf(Policy.model_validate(release.policy), release.scale.size)
    return rows.withColumn("decision", decide("history")).select("*", "decision.*").drop("decision")


def routing_udf(policy: Policy, grades: int) -> Callable[..., Column]:
    """The UDF applies the routing policy to `history`, the concatenated probabilities of the stages so far."""

    def decide(history: pd.Series) -> pd.DataFrame:
        decisions = policy.decide(np.stack(history).astype(float).reshape(len(history), -1, grades))
        return pd.DataFrame(
            {
                "outcome": decisions.outcome,
                "signal": decisions.signal.astype(np.float32),
                "grade": pd.Series(decisions.grade, dtype="Int32").where(answered(decisions.calibrated)),
                "confidence": decisions.confidence.astype(np.float32),
                "calibrated": _rows_or_null(decisions.calibrated.astype(np.float32)),
            }
        )

    return F.pandas_udf(decide, _DECISION)  # type: ignore[call-overload]
