"""Puts the NDCG of days that different releases labelled on one scale, as far as their steps were measured."""

from collections.abc import Iterable, Mapping
from datetime import date
from itertools import pairwise
from typing import Any

from relcascade.tables.history import RELEASE_STEPS
from relcascade.warehouse.frames import Rows
from relcascade.warehouse.period import Period, measurement_change


def offsets_to(release: str, steps: Iterable[Mapping[str, Any]]) -> dict[str, float]:
    """For each release that `steps` connect with this one, what to add to its figures to read them on this one's scale.

    `steps` are the rows of `release_steps` for one ranker, k and metric. A step counts backwards too, for a rollback.
    """
    links = [(row["previous_release"], row["release"], row["after"] - row["before"]) for row in steps]
    links += [(new, old, -step) for old, new, step in links]
    offsets = {release: 0.0}
    while found := {old: offsets[new] + step for old, new, step in links if new in offsets and old not in offsets}:
        offsets |= found
    return offsets


def restated_trend(period: Period, k: int, rankers: list[str]) -> Rows:
    """Each ranker's rows of `daily_ndcg` by day, with two more keys.

    `step` is what to add to `ndcg` to read it as the latest release would. It is None if that is unknown. Only the days
    of one `stretch` can be compared.
    """
    steps = period.reader.rows(RELEASE_STEPS, k=[k], metric=["ndcg"]) if period.breaks else []
    days, trend = {row["day"]: row for row in period.published}, []
    for ranker in rankers:
        offsets = offsets_to(period.published[-1]["release"], (row for row in steps if row["ranker"] == ranker))
        stretches: dict[date, int] = {period.days[0]: 0}
        for old, new in pairwise(period.published):
            is_bridged = {old["release"], new["release"]} <= set(offsets)
            change = measurement_change(period.reader, old | {"release": new["release"]} if is_bridged else old, new)
            stretches[new["day"]] = stretches[old["day"]] + bool(change)
        trend += [
            row | {"step": offsets.get(days[row["day"]]["release"]), "stretch": stretches[row["day"]]}
            for row in sorted(period.totals, key=lambda row: row["day"])
            if (row["ranker"], row["k"]) == (ranker, k)
        ]
    return trend
