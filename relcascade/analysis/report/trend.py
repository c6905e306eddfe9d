"""Puts the NDCG of days that different releases labelled on one scale, as far as their steps were measured."""

from collections.abc import Iterable, Mapping
from typing import Any

from relcascade.tables.history import RELEASE_STEPS
from relcascade.warehouse.frames import Rows
from relcascade.warehouse.period import Period, measurement_change


def offsets_to(release: str, steps: Iterable[Mapping[str, Any]]) -> dict[str, float]:
    """For each release that `steps` connect with this one, what to add to its figures to read them on this one's scale.

    `steps` are the rows of `release_steps` for one ranker, k and metric. A step counts backwards too, for a rollback.
    """
    links = [
        link
        for row in sorted(steps, key=lambda row: row["last_day"])  # Of two measurements, the later one counts.
        for link in (
            (row["previous_release"], row["release"], row["after"] - row["before"]),
            (row["release"], row["previous_release"], row["before"] - row["after"]),
        )
    ]
    offsets = {release: 0.0}
    while found := {old: offsets[new] + step for old, new, step in links if new in offsets and old not in offsets}:
        offsets |= found
    return offsets


def restated_trend(period: Period, k: int, rankers: list[str]) -> Rows:
    """Each ranker's rows of `daily_ndcg` by day, with two more keys.

    Only the days of one `stretch` can be compared. `step` is what to add to `ndcg` to read it as the release at the
    stretch's end would.
    """
    steps = period.reader.rows(RELEASE_STEPS, k=[k], metric=["ndcg"]) if period.breaks else []
    trend: Rows = []
    for ranker in rankers:
        own, stretch, places = [row for row in steps if row["ranker"] == ranker], 0, {}
        offsets = offsets_to((later := period.published[-1])["release"], own)
        for day in reversed(period.published):
            bridged = day | {"release": later["release"]} if day["release"] in offsets else day
            if measurement_change(period.reader, bridged, later):
                stretch, offsets = stretch + 1, offsets_to(day["release"], own)
            places[day["day"]], later = {"step": offsets[day["release"]], "stretch": stretch}, day
        rows = (row | places[row["day"]] for row in period.totals if (row["ranker"], row["k"]) == (ranker, k))
        trend += sorted(rows, key=lambda row: row["day"])
    return trend
