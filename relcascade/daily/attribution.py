"""Where pairs left the cascade, and what each stage cost."""

from collections.abc import Mapping, Sequence

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from relcascade.config.stages import HUMAN, VOTE
from relcascade.release import ReleasedStage

_COUNTS = ("pairs_in", "pairs_scored", "pairs_cached", "pairs_truncated")


def routing_attribution(
    pairs: DataFrame, decisions: DataFrame, stages: Sequence[ReleasedStage], decided: Mapping[str, int]
) -> list[dict[str, object]]:
    """Returns one row for each stage, one for the vote and one for overrides. An unused stage has zeros.

    `decided` counts the labels by `decided_by`.
    """

    def pairs_where(condition: Column) -> Column:
        return F.sum(F.when(condition, F.col("pairs")).otherwise(0))

    scored = F.count_if(~F.col("cached"))
    visits = decisions.join(pairs.groupBy("input_key").agg(F.count("*").alias("pairs")), "input_key", "inner")
    totals = visits.groupBy("stage").agg(
        F.sum("pairs").alias("pairs_in"),
        scored.alias("pairs_scored"),
        (F.sum("pairs") - scored).alias("pairs_cached"),
        pairs_where(F.col("truncated")).alias("pairs_truncated"),
        F.sum("seconds").alias("seconds"),
        pairs_where(F.col("outcome") == "voted").alias("voted"),
    )
    by_stage = {row["stage"]: row.asDict() for row in totals.collect()}
    voted = sum(row["voted"] for row in by_stage.values())
    by_stage |= {VOTE: {"pairs_in": voted}, HUMAN: {"pairs_in": decided.get(HUMAN, 0)}}
    costs = {stage.name: stage.relative_cost for stage in stages} | {VOTE: 0.0, HUMAN: 0.0}
    prices = {stage.name: stage.dollars_per_pair for stage in stages}
    rows = []
    for order, (name, cost) in enumerate(costs.items(), start=1):
        counts = {count: by_stage.get(name, {}).get(count, 0) for count in _COUNTS}
        rows.append(
            {
                "stage": name,
                "stage_order": order,
                **counts,
                "pairs_decided": decided.get(name, 0),
                "seconds": by_stage.get(name, {}).get("seconds", 0.0),
                "cost": counts["pairs_scored"] * cost,
                "uncached_cost": counts["pairs_in"] * cost,
                "dollars": counts["pairs_scored"] * (prices.get(name) or 0.0) if all(prices.values()) else None,
            }
        )
    return rows
