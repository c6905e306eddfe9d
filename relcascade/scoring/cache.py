"""The score cache. It reads a model's probabilities from `stage_scores`, and runs the model for any that it lacks."""

from datetime import UTC, datetime, timedelta

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from relcascade.models.card import StageModel
from relcascade.scoring.tasks import score_and_commit
from relcascade.tables.history import STAGE_SCORES
from relcascade.warehouse.frames import Persist
from relcascade.warehouse.store import Warehouse

INPUT = ("input_key", "normalized_query", "product_text")


def scores_for(warehouse: Warehouse, model: StageModel, inputs: DataFrame, run_id: str, persist: Persist) -> DataFrame:
    """Returns a committed score for each of the distinct `inputs`, except where the model's output is not finite."""
    found = persist(scores_of(cached_scores(warehouse, model.version), inputs))
    missing = persist(inputs.select(*INPUT).join(found, "input_key", "left_anti"))
    if not (count := missing.count()):
        return found
    score_and_commit(warehouse, model, missing, count, run_id)
    # The filter skips the files of all earlier runs, so a long history is read only once.
    return found.union(scores_of(cached_scores(warehouse, model.version).where(F.col("run_id") == run_id), missing))


def cached_scores(warehouse: Warehouse, version: str) -> DataFrame:
    """Returns a model version's scores from the last `cache_days`, so that a long history does not slow a day."""
    since = datetime.now(UTC) - timedelta(days=warehouse.settings.scoring.cache_days)
    scores = warehouse.read_frozen(STAGE_SCORES)
    return scores.where((F.col("model_version") == version) & (F.col("scored_at") >= F.lit(since)))


def scores_of(cached: DataFrame, inputs: DataFrame) -> DataFrame:
    """Looks up the `inputs`. If concurrent runs scored an input twice, every reader picks the earliest score."""
    earliest = F.min(F.struct("scored_at", "run_id", "probabilities", "truncated", "seconds"))
    wanted = cached.join(inputs.select("input_key"), "input_key", "left_semi")
    return wanted.groupBy("input_key").agg(earliest.alias("score")).select("input_key", "score.*")
