"""Checks on a stage's scores."""

from pyspark.sql import DataFrame

from relcascade.config.running import Checks
from relcascade.quality.check import Check, invariant

# A few failures are always allowed, so that one odd input can't stop a stage that few inputs reach.
_ALWAYS_ALLOWED = 3


def unscored_check(stage: str, inputs: int, answered: int, bounds: Checks, rows: DataFrame) -> Check:
    """Stops a broken model, which would otherwise send the whole day on to the costlier stages."""
    advice = (
        f"The model gave no finite probabilities for {inputs - answered:,} of {inputs:,} inputs. If the stage's "
        "precision is float16, set it to bfloat16 or float32 and run `relcascade calibrate`."
    )

    def sample() -> DataFrame:
        return rows.where("probabilities IS NULL").select("normalized_query", "product_text")

    bound = max(_ALWAYS_ALLOWED, bounds.max_unscored_share * inputs)
    return invariant(f"unscored_inputs_in_{stage}", inputs - answered, bound, advice, sample)
