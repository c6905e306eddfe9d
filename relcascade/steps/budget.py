"""Holding a day to its spending cap."""

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from relcascade.release import Release
from relcascade.steps.scores import cache
from relcascade.warehouse.frames import count_by
from relcascade.warehouse.lasting import STAGE_SCORES
from relcascade.warehouse.run import Run
from relcascade.warehouse.store import Warehouse
from relcascade.warehouse.working import RUNS


def unaffordable(warehouse: Warehouse, run: Run, release: Release, index: int, pairs: DataFrame) -> DataFrame:
    """Of the `pairs` that are bound for a stage, the `input_key`s that the cap leaves out: those with least traffic.

    A cached score is free. Past the first stage, each input also holds back what it is likely to need further on,
    or the middle of the cascade would spend it all.
    """
    cap = warehouse.settings.budget.max_cost or 0
    onward = zip(release.stages[index:], release.reach[index:], strict=True)
    each = sum(stage.relative_cost * reach / release.reach[index] for stage, reach in onward)
    # The first stage has the whole cap in every run, or a mended day could end with no labels at all.
    inputs_left = (
        (cap - _spent(warehouse, run, release, index)) / each if index else cap / release.stages[0].relative_cost
    )
    # This run's own scores are not free, so that a retry draws the same line.
    free = cache(warehouse, release.stages[index].model_version).where(F.col("run_id") != run.run_id)
    inputs = pairs.groupBy("input_key").agg(F.sum("impressions").alias("traffic"), F.min("best_position").alias("top"))
    place = F.row_number().over(Window.orderBy(F.desc("traffic"), "top", "input_key"))
    inputs = inputs.join(free, "input_key", "left_anti").withColumn("place", place)
    return inputs.where(F.col("place") > inputs_left + 1e-9).select("input_key")


def _spent(warehouse: Warehouse, run: Run, release: Release, index: int) -> float:
    """By this run before that stage, and by the day's other runs, finished or not: a rerun gets no second allowance."""
    runs = [run_id for (run_id,) in warehouse.read(RUNS, day=run.day).select("run_id").collect()]
    versions = [stage.model_version for stage in release.stages]
    counted = (F.col("run_id") != run.run_id) | F.col("model_version").isin(versions[:index])
    scores = warehouse.read(STAGE_SCORES).where(F.col("run_id").isin(runs) & F.col("model_version").isin(versions))
    counts = count_by(scores.where(counted), "model_version")
    return sum(counts.get(stage.model_version, 0) * stage.relative_cost for stage in release.stages)
