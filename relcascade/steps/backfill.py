"""A range of days on one release, and what it would cost."""

import logging
from collections.abc import Sequence
from datetime import date
from functools import partial, reduce
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from relcascade.config.settings import Settings
from relcascade.errors import UserError
from relcascade.release import Release
from relcascade.steps.day import run_day
from relcascade.steps.extract import read_day
from relcascade.steps.scores import cache, scores_of
from relcascade.steps.udfs import routed, without_history
from relcascade.warehouse.frames import Rows, count_by, together
from relcascade.warehouse.launch import is_local
from relcascade.warehouse.store import Warehouse, open_warehouse

log = logging.getLogger(__name__)


def backfill(settings: Settings, release: Release, days: Sequence[date]) -> None:
    """A day that fails its checks does not hold up the others.

    With GPUs or a cluster, each day is a job of its own, so that a daily run that waits for them gets in between.
    """
    failed, stages = [], [settings.stage(name) for name in release.stage_names]
    shares_nothing = is_local(settings.spark.master) and not any(stage.spark.gpus for stage in stages)
    for batch in [days] if shares_nothing else [[day] for day in days]:
        with open_warehouse(settings, stages) as warehouse:
            for day in batch:
                log.info("Day %d of %d", days.index(day) + 1, len(days))
                try:
                    run_day(warehouse, release, day)
                except UserError as error:
                    log.error("%s", error)
                    failed.append(str(day))
    if failed:
        raise UserError(f"{len(failed)} of {len(days)} days were not published, as said above: {', '.join(failed)}.")


def estimate(warehouse: Warehouse, release: Release, days: Sequence[date]) -> Rows:
    """One row per day, without any spending cap. An input is paid for on the first day that has it.

    Inputs follow their cached scores through the cascade. Once one lacks a score, it goes on at the held-out rates.
    """

    def inputs(day: date) -> DataFrame:
        pairs = read_day(warehouse, release, day, keep=lambda frame: frame).pairs.where("reason IS NULL")
        return pairs.select("input_key", F.lit(day).alias("day")).localCheckpoint()

    seen = reduce(DataFrame.union, together(*(partial(inputs, day) for day in days)))
    counts = count_by(seen, "day")
    rows: dict[date, dict[str, Any]] = {
        day: {"day": day, "pairs": counts.get(day, 0), "cost": 0.0, "model_seconds": 0.0} for day in days
    }
    waiting = without_history(seen.groupBy("input_key").agg(F.min("day").alias("day")))
    unscored = dict.fromkeys(days, 0.0)  # As so many inputs at the first stage.
    for stage, reach in zip(release.stages, release.reach, strict=True):
        scores = scores_of(cache(warehouse, stage.model_version), waiting)
        decided = routed(waiting, scores, release).localCheckpoint()
        missing = count_by(decided.where("probabilities IS NULL"), "day")
        for day, row in rows.items():
            row.setdefault("cache_hits", row["pairs"] - missing.get(day, 0))
            unscored[day] += missing.get(day, 0) / reach
            row["cost"] += unscored[day] * reach * stage.relative_cost
            row["model_seconds"] += unscored[day] * reach * stage.seconds_per_pair
        waiting = decided.where("probabilities IS NOT NULL AND outcome = 'deferred'").select(waiting.columns)
    return list(rows.values())
