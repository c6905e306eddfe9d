"""Checks on a day's source rows, before any model runs."""

from collections.abc import Mapping, Sequence
from statistics import median

from relcascade.config import Checks
from relcascade.quality.check import Check, at_least, at_most


def source_checks(reasons: Mapping[str | None, int], usual_rows: Sequence[int], bounds: Checks) -> list[Check]:
    """`reasons` counts a day's rows by reason for rejection, None for good ones. There is at least one row."""
    rows = sum(reasons.values())
    bad = {reason: count for reason, count in reasons.items() if reason}
    listing = ", ".join(f"{count:,} {reason}" for reason, count in sorted(bad.items())) or "none"
    checks = [
        at_most(
            "rejected_share",
            sum(bad.values()) / rows,
            bounds.max_rejected_share,
            f"Rejected of {rows:,} rows: {listing}. See `rejected_rows`. "
            "Mend the source or its column mapping, or raise checks.max_rejected_share.",
        )
    ]
    if usual_rows:
        usual = median(usual_rows)
        advice = (
            f"The day has {rows:,} rows where {usual:,.0f} are usual. Run it again once the source is "
            "complete, or lower checks.min_volume_ratio if the drop is real."
        )
        checks.append(at_least("volume_ratio", rows / usual, bounds.min_volume_ratio, advice))
    return checks
