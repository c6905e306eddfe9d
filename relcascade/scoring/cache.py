"""The score cache. It reads a model's probabilities from `stage_scores`, and runs the model for any that it lacks."""

from datetime import UTC, datetime, timedelta

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from relcascade.models.card import StageModel
from relcascade.scoring.tasks import score_and_commit
from relcascade.tables.history import STAGE_SCORES
from relcascade.warehouse.frames import Persist
from relcascade.warehouse.store import Warehouse

INPUT = ("input_key", "normalized_query", "product_text")
# With this many 64-bit words, the Bloom filter of 10 million inputs lets about 1% of other keys through.
_BLOOM_WORDS = 2**21
_BLOOM_BITS = " | ".join(f"shiftleft(1L, int(shiftright(xxhash64(input_key), {n}) & 63))" for n in (32, 38, 44, 50))


def scores_for(warehouse: Warehouse, model: StageModel, inputs: DataFrame, run_id: str, persist: Persist) -> DataFrame:
    """Returns a committed score for each of the distinct `inputs`, except where the model's output is not finite."""
    found = persist(scores_of(cached_scores(warehouse, model.version), inputs))
    missing = persist(inputs.select(*INPUT).join(found, "input_key", "left_anti"))
    count = missing.count()
    _renew(warehouse, model.version, found, run_id)
    if not count:
        return found
    score_and_commit(warehouse, model, missing, count, run_id)
    # The filter skips the files of all earlier runs, so a long history is read only once.
    return found.union(_look_up(cached_scores(warehouse, model.version).where(F.col("run_id") == run_id), missing))


def cached_scores(warehouse: Warehouse, version: str) -> DataFrame:
    """Returns a model version's scores that were stored or renewed in the last `cache_days`."""
    scores = warehouse.read_frozen(STAGE_SCORES)
    return scores.where((F.col("model_version") == version) & _is_newer_than(warehouse.settings.scoring.cache_days))


def _is_newer_than(days: float) -> Column:
    return F.col("scored_at") >= F.lit(datetime.now(UTC) - timedelta(days=days))


def _renew(warehouse: Warehouse, version: str, found: DataFrame, run_id: str) -> None:
    """Stores the scores again that are halfway to expiry. Otherwise the first day's would all expire together."""
    ageing = found.where(~_is_newer_than(warehouse.settings.scoring.cache_days / 2))
    if not ageing.isEmpty():
        # The copies don't get the run's own id, because they are neither its work nor its cost.
        stamp = {"model_version": F.lit(version), "run_id": F.lit(f"{run_id}-renewal")}
        warehouse.append(STAGE_SCORES, ageing.withColumns({**stamp, "scored_at": F.current_timestamp()}))


def scores_of(cached: DataFrame, inputs: DataFrame) -> DataFrame:
    """Looks up the `inputs`, and gives each one's score and the latest time at which it was stored."""
    return _look_up(narrowed_to(cached, inputs), inputs)


def narrowed_to(cached: DataFrame, inputs: DataFrame) -> DataFrame:
    """Keeps the scores of the `inputs`, and very few others.

    A plain join would shuffle and sort all cached scores. A Bloom filter, whose size is bounded, drops them as they
    are read.
    """
    word, bits = F.pmod(F.xxhash64("input_key"), F.lit(_BLOOM_WORDS)), F.expr(_BLOOM_BITS)
    bloom = inputs.groupBy(word.alias("word")).agg(F.bit_or(bits).alias("bits"))
    may_match = (word == F.col("word")) & (bits.bitwiseAND(F.col("bits")) == bits)
    return cached.join(F.broadcast(bloom), may_match, "left_semi")


def _look_up(cached: DataFrame, inputs: DataFrame) -> DataFrame:
    """If concurrent runs scored an input twice, every reader picks the earliest score."""
    earliest = F.min(F.struct("scored_at", "run_id", "probabilities", "truncated", "seconds")).alias("score")
    wanted = cached.join(inputs.select("input_key"), "input_key", "left_semi")
    scores = wanted.groupBy("input_key").agg(earliest, F.max("scored_at").alias("latest"))
    return scores.select("input_key", "score.*", "latest").drop("scored_at").withColumnRenamed("latest", "scored_at")
