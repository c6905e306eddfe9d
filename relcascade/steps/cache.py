"""Reading `stage_scores`, the cache of raw probabilities."""

from datetime import UTC, datetime, timedelta

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from relcascade.warehouse.lasting import STAGE_SCORES
from relcascade.warehouse.store import Warehouse


def cache_horizon(warehouse: Warehouse) -> datetime:
    """Older scores are ignored, so that a long history does not slow a day."""
    return datetime.now(UTC) - timedelta(days=warehouse.settings.scoring.cache_days)


def cached_scores(warehouse: Warehouse, model_version: str, since: datetime) -> DataFrame:
    """As committed at this moment. A key may repeat."""
    scores = warehouse.read_frozen(STAGE_SCORES)
    return scores.where((F.col("model_version") == model_version) & (F.col("scored_at") >= F.lit(since)))


def scores_for(inputs: DataFrame, scores: DataFrame) -> DataFrame:
    """One row for each of the inputs that has a score: its earliest, so every reader picks the same."""
    wanted = scores.join(inputs.select("input_key"), "input_key", "left_semi")
    earliest = F.min(F.struct("scored_at", "run_id", "probabilities", "truncated", "seconds"))
    return wanted.groupBy("input_key").agg(earliest.alias("score")).select("input_key", "score.*")
