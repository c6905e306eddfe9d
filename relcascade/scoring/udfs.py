"""The pandas UDFs that score and route pairs. Executors import this module, so a loaded model outlives its task."""

import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from pyspark import Accumulator, TaskContext
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from relcascade.cascade.calibrators import answered
from relcascade.cascade.policy import Policy
from relcascade.models.card import StageModel
from relcascade.release import Release

if TYPE_CHECKING:
    from relcascade.models.scorer import Scores

_SCORE = "probabilities array<float>, truncated boolean, seconds double"
_DECISION = "outcome string, signal float, grade int, confidence float, calibrated array<float>"
_TIMING_ROUNDS = 3


def _rows_or_null(matrix: np.ndarray) -> list[np.ndarray | None]:
    return [row if finite else None for row, finite in zip(matrix, answered(matrix), strict=True)]


def _timed_scores(model: StageModel, queries: pd.Series, products: pd.Series) -> tuple["Scores", float]:
    """Returns the scores and the seconds per pair, not counting the time to load the model."""
    from relcascade.models.scorer import resident_scorer  # The driver never loads torch.

    task = TaskContext.get()
    gpu = task.resources().get("gpu") if task else None
    scorer = resident_scorer(model, gpu.addresses if gpu else ())
    start = time.perf_counter()
    scores = scorer.score(queries.tolist(), products.tolist())
    return scores, (time.perf_counter() - start) / max(len(queries), 1)


def scoring_udf(model: StageModel, scored: Accumulator[int]) -> Callable[..., Column]:
    """The UDF scores a normalized query and a product text. Its `probabilities` are null unless all are finite."""

    def score(batches: Iterator[tuple[pd.Series, pd.Series]]) -> Iterator[pd.DataFrame]:
        for queries, products in batches:
            scores, seconds = _timed_scores(model, queries, products)
            scored.add(len(queries))
            probabilities = _rows_or_null(scores.probabilities)
            yield pd.DataFrame({"probabilities": probabilities, "truncated": scores.truncated, "seconds": seconds})

    # Otherwise Spark may copy the call into a later filter, and score rows twice.
    return F.pandas_udf(score, _SCORE).asNondeterministic()  # type: ignore[call-overload]


def timing_udf(model: StageModel, pairs: int) -> Callable[..., Column]:
    """The UDF gives seconds per pair on the first `pairs`. It takes the fastest round, since noise only adds time."""

    def measure(queries: pd.Series, products: pd.Series) -> pd.Series:
        best = min(_timed_scores(model, queries[:pairs], products[:pairs])[1] for _ in range(_TIMING_ROUNDS))
        return pd.Series(best, queries.index)

    return F.pandas_udf(measure, "double")  # type: ignore[call-overload]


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
