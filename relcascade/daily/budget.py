"""Holding a day to its spending cap, and accounting for the rows that the budget skips."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.internal import InternalFunction

from relcascade.release import Release
from relcascade.scoring.cache import cached_scores, narrowed_to
from relcascade.sources.rejection import NOT_SAMPLED
from relcascade.tables.history import STAGE_SCORES
from relcascade.tables.working import RUNS
from relcascade.warehouse.frames import count_by
from relcascade.warehouse.run import Run
from relcascade.warehouse.store import Warehouse

_SKIPPED = (NOT_SAMPLED, "below_top_k", "over_budget")


def with_skipped_rows_counted(rejected: DataFrame) -> DataFrame:
    """Replaces the rows that the budget skipped by their counts. They may be most of the log, and have no fault."""
    is_skipped = F.col("reason").isin(*_SKIPPED)
    groups = rejected.where(is_skipped).groupBy("reason", "ranker", "locale")
    counts = groups.agg(F.sum("source_rows").alias("source_rows"))
    return rejected.where(~is_skipped).unionByName(counts, allowMissingColumns=True)


def over_budget_inputs(warehouse: Warehouse, run: Run, release: Release, index: int, pairs: DataFrame) -> DataFrame:
    """Of the `pairs` that wait for a stage, returns the least shown inputs that the spending cap leaves out.

    A cached score is free. After the first stage, each input also reserves its likely cost at later stages. Otherwise a
    middle stage could spend the whole budget.
    """
    cap = warehouse.settings.budget.max_cost or 0
    onward = zip(release.stages[index:], release.shares_reaching[index:], strict=True)
    each = sum(stage.relative_cost * reach / release.shares_reaching[index] for stage, reach in onward)
    # The first stage has the whole cap in every run. Otherwise a rerun could end with no labels at all.
    inputs_left = (
        (cap - _spent(warehouse, run, release, index)) / each if index else cap / release.stages[0].relative_cost
    )
    # This run's own scores do not count as cached, so that a retry leaves out the same inputs.
    free = cached_scores(warehouse, release.stages[index].model_version).where(F.col("run_id") != run.run_id)
    return beyond_most_shown(pairs.join(narrowed_to(free, pairs), "input_key", "left_anti"), inputs_left)


def beyond_most_shown(pairs: DataFrame, count: float) -> DataFrame:
    """Returns the inputs that remain after the `count` most shown. Ties go to the best position, and then by key."""
    inputs = pairs.groupBy("input_key").agg(F.sum("impressions").alias("traffic"), F.min("best_position").alias("top"))
    # A window would number the rows in one task. This is how pandas on Spark numbers them in many.
    place = InternalFunction.distributed_sequence_id() + 1
    ranked = inputs.orderBy(F.desc("traffic"), "top", "input_key").withColumn("place", place)
    return ranked.where(F.col("place") > count + 1e-9).select("input_key")


def _spent(warehouse: Warehouse, run: Run, release: Release, index: int) -> float:
    """Adds up what this run's earlier stages and the day's other runs have spent, so a rerun gets no new budget."""
    runs = [run_id for (run_id,) in warehouse.read(RUNS, day=run.day).select("run_id").collect()]
    versions = [stage.model_version for stage in release.stages]
    counted = (F.col("run_id") != run.run_id) | F.col("model_version").isin(versions[:index])
    scores = warehouse.read(STAGE_SCORES).where(F.col("run_id").isin(runs) & F.col("model_version").isin(versions))
    counts = count_by(scores.where(counted), "model_version")
    return sum(counts.get(stage.model_version, 0) * stage.relative_cost for stage in release.stages)
