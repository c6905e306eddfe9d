"""Decides which side of a comparison is better, from the model's grades and any audit."""

import math
from typing import Any

import pandas as pd

from relcascade.analysis.comparison.audit import imported_audit, sheet_audit
from relcascade.analysis.comparison.pairing import TIE, Pairing
from relcascade.analysis.comparison.sides import SIDES, Sides
from relcascade.metrics.intervals import Estimate, corrected_mean, mean_of
from relcascade.terminal import day_spans


def _stands_for_all(days: pd.DataFrame, audited: set[int]) -> bool:
    """False if the model sees another gap on the days without an audit, as when a ranker has changed since."""
    parts = [
        mean_of(rows.groupby("query_id")["difference"].mean()) for _, rows in days.groupby(days["day"].isin(audited))
    ]
    known = [
        (part["mean"], part["high"] - part["mean"])
        for part in parts
        if part["mean"] is not None and part["high"] is not None
    ]
    return len(known) < 2 or abs(known[0][0] - known[1][0]) <= math.hypot(known[0][1], known[1][1])


def verdict_figures(sides: Sides, pairing: Pairing, grades: pd.DataFrame | None = None) -> dict[str, Any]:
    """`grades` come from a sheet of this comparison. Without them, any audit that was imported corrects it."""

    def winner(difference: Estimate) -> str | None:
        first, second = sides.names
        return second if (difference["low"] or 0) > 0 else first if (difference["high"] or 0) < 0 else None

    differences = pairing.days.groupby("query_id")["difference"].mean()
    difference, totals = mean_of(differences), pairing.totals
    human = imported_audit(pairing) if grades is None else sheet_audit(sides, pairing, grades)
    corrected = corrected_mean(human.rows) if human.queries >= human.needed else None
    audited_days = sides.days if grades is not None else [sides.days[day] for day in sorted(set(human.rows["day"]))]
    decides = corrected is not None and (grades is not None or _stands_for_all(pairing.days, set(human.rows["day"])))
    audit = {"queries": human.queries, "needed": human.needed, "days": day_spans(audited_days) or None}
    return {
        "sides": list(sides.names),
        "days": day_spans(sides.days) or None,
        "release": sides.release,
        "k": sides.k,
        "grade_names": sides.scale.names,
        **{side: totals[side]["sum"] / totals[side]["count"] for side in SIDES},
        "difference": difference,
        "corrected_difference": corrected,
        "audit": audit if human.queries or grades is not None else None,
        "audit_decides": decides,
        "winner": winner(corrected if corrected and decides else difference),
        "model_winner": winner(difference),
        "wins": int((differences > TIE).sum()),
        "losses": int((differences < -TIE).sum()),
        "ties": int((differences.abs() <= TIE).sum()),
    }
