"""Labels a range of days with one release, or estimates what that would cost."""

import logging
from collections.abc import Sequence
from datetime import date
from functools import partial, reduce
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from relcascade.cascade.figures import Figures
from relcascade.config.settings import Settings
from relcascade.daily.extract import read_day
from relcascade.daily.pipeline import run_day
from relcascade.errors import UserError
from relcascade.release import Release
from relcascade.scoring.cache import cached_scores, scores_of
from relcascade.scoring.udfs import with_decisions, without_history
from relcascade.terminal import table
from relcascade.warehouse.frames import Rows, count_by, run_in_parallel
from relcascade.warehouse.launch import is_local
from relcascade.warehouse.store import Warehouse, open_warehouse

log = logging.getLogger(__name__)


def backfill(settings: Settings, release: Release, days: Sequence[date]) -> None:
    """Labels the days in order. A day that fails its checks does not hold up the others.

    With GPUs or a cluster, each day is a separate Spark job, so that a waiting daily run can get in between.
    """
    failed, stages = [], [settings.stage(name) for name in release.stage_names]
    shares_nothing = is_local(settings.spark.master) and not any(stage.spark.gpus for stage in stages)
    for batch in [days] if shares_nothing else [[day] for day in days]:
        with open_warehouse(settings, stages) as warehouse:
            for day in batch:
                log.info("Labelling %s, day %d of %d.", day, days.index(day) + 1, len(days))
                try:
                    run_day(warehouse, release, day)
                except UserError as error:
                    log.error("%s", error)
                    failed.append(str(day))
    if failed:
        raise UserError(f"{len(failed)} of {len(days)} days were not published, as said above: {', '.join(failed)}.")


def estimate(warehouse: Warehouse, release: Release, days: Sequence[date]) -> Rows:
    """Returns each day's likely cost, ignoring any spending cap. An input is paid for on the first day that has it.

    Inputs follow their cached scores through the cascade. From the first stage that has no cached score for an input,
    it is assumed to be deferred as often as held-out pairs were.
    """

    def inputs(day: date) -> DataFrame:
        pairs = read_day(warehouse, release, day, persist=lambda frame: frame).pairs.where("reason IS NULL")
        return pairs.select("input_key", F.lit(day).alias("day")).localCheckpoint()

    seen = reduce(DataFrame.union, run_in_parallel(*(partial(inputs, day) for day in days)))
    counts = count_by(seen, "day")
    rows: dict[date, dict[str, Any]] = {
        day: {"day": day, "pairs": counts.get(day, 0), "cost": 0.0, "model_seconds": 0.0} for day in days
    }
    waiting = without_history(seen.groupBy("input_key").agg(F.min("day").alias("day")))
    unscored = dict.fromkeys(days, 0.0)  # Counted as the equivalent number of inputs at the first stage.
    for stage, reach in zip(release.stages, release.shares_reaching, strict=True):
        scores = scores_of(cached_scores(warehouse, stage.model_version), waiting)
        decided = with_decisions(waiting, scores, release).localCheckpoint()
        missing = count_by(decided.where("probabilities IS NULL"), "day")
        for day, row in rows.items():
            row.setdefault("cache_hits", row["pairs"] - missing.get(day, 0))
            unscored[day] += missing.get(day, 0) / reach
            row["cost"] += unscored[day] * reach * stage.relative_cost
            row["model_seconds"] += unscored[day] * reach * stage.seconds_per_pair
            if stage.dollars_per_pair:
                row["dollars"] = row.get("dollars", 0.0) + unscored[day] * reach * stage.dollars_per_pair
        waiting = decided.where("probabilities IS NOT NULL AND outcome = 'deferred'").select(waiting.columns)
    return list(rows.values())


def describe_estimate(days: Sequence[Figures], release: str, cap: float | None) -> str:
    decimals = {"pairs": 0, "cache_hits": 0, "cost": 0, "model_seconds": 0, "dollars": 2}
    names = [name for name in decimals if name in days[0]]
    total = {"day": "all"} | {name: sum(day[name] for day in days) for name in names}
    cells = ([row["day"], *(f"{row[name]:,.{decimals[name]}f}" for name in names)] for row in (*days, total))
    capped = f" budget.max_cost would hold each day to {cap:,.0f}." if cap else ""
    money = (
        "The dollars pay for the models' time alone, at each stage's spark.dollars_per_hour when the release was built."
        if "dollars" in names
        else "This release has no prices. To add them, run `relcascade calibrate --live-models`."
    )
    return (
        f"{table(['day', *names], cells)}\n\nThis is an estimate for release {release}, and nothing was scored. "
        f"A cost of 1 is one pair on the largest stage.{capped}\n{money}\n"
        "To label the days, run this again without --dry-run."
    )
