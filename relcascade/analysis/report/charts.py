"""Draws the report's charts, narrow enough for a phone. Each is a data URL, so that the page needs no other file."""

import base64
import io
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Rows = Sequence[Mapping[str, Any]]

_MOST_DATES = 5
_LEAST_RANGE = 0.05  # A tighter axis would make noise look like news.
_STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False}


def _axes(days: Sequence[date], height: float) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(5.2, height), layout="constrained")
    axes, shown = figure.subplots(), days[:: -(len(days) // (_MOST_DATES + 1) + 1)]
    axes.set_xticks([day.toordinal() for day in shown], [f"{day:%b %d}" for day in shown])
    axes.set_xlim(days[0].toordinal() - 0.6, days[-1].toordinal() + 0.6)
    return figure, axes


def _address(figure: Figure) -> str:
    figure.savefig(out := io.BytesIO(), format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(out.getvalue()).decode()


@rc_context(_STYLE)
def trend(rows: Rows, days: Sequence[date], breaks: Sequence[date]) -> str:
    """Draws the rows of `restated_trend`. A restated day has a hollow mark, and no line joins two stretches."""
    figure, axes = _axes(days, 2.6)
    frame = pd.DataFrame(rows).astype({"ndcg": float})
    frame = frame.assign(x=[row["day"].toordinal() for row in rows], y=frame["ndcg"] + frame["step"])
    lines = {}
    for number, (ranker, own) in enumerate(frame.groupby("ranker", sort=False)):
        for _, stretch in own.groupby("stretch"):
            (lines[ranker],) = axes.plot(stretch["x"], stretch["y"], marker="o", markersize=4, color=f"C{number}")
        restated = own[own["step"] != 0]
        axes.plot(restated["x"], restated["y"], "o", markersize=4, color=f"C{number}", markerfacecolor="white")
    for day in breaks:
        axes.axvline(day.toordinal() - 0.5, color="grey", linestyle=":")
    low, high = axes.get_ylim()
    spare = max(_LEAST_RANGE - (high - low), 0) / 2
    axes.set_ylim(low - spare, high + spare)
    figure.legend(list(lines.values()), [name[:24] for name in lines], loc="outside lower center", ncols=2)
    return _address(figure)


@rc_context(_STYLE)
def grade_mix(rows: Rows, days: Sequence[date], names: Sequence[str]) -> str:
    counts = (
        pd.DataFrame(rows, columns=["day", "grade", "count"])
        .pivot(index="day", columns="grade", values="count")
        .fillna(0)
    )
    shares = counts.div(counts.sum(axis=1), axis=0).reindex(columns=range(len(names)), fill_value=0)
    figure, axes = _axes(days, 2.4)
    places, colours = [day.toordinal() for day in shares.index], colormaps["RdYlBu"](np.linspace(0.1, 0.9, len(names)))
    for grade, name in enumerate(names):
        axes.bar(places, shares[grade], bottom=shares.iloc[:, :grade].sum(axis=1), color=colours[grade], label=name)
    axes.set(ylim=(0, 1), ylabel="Share of labels")
    figure.legend(loc="outside right center", reverse=True)
    return _address(figure)
