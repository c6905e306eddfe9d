"""Draws the report's charts. Each is returned as a data URL, so that the page needs no other file."""

import base64
import io
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Rows = Sequence[Mapping[str, Any]]

_MOST_RANKERS = 8
_MOST_DATES = 7


def _figure(height: float, width: float = 11) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def _address(figure: Figure) -> str:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    out = io.BytesIO()
    figure.savefig(out, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(out.getvalue()).decode()


def _label_days(axes: Axes, days: Rows) -> None:
    shown = [row["day"] for row in days][:: -(len(days) // (_MOST_DATES + 1) + 1)]
    axes.set_xticks([day.toordinal() for day in shown], [f"{day:%b %d}" for day in shown], fontsize=8)
    axes.set_xlim(days[0]["day"].toordinal() - 0.6, days[-1]["day"].toordinal() + 0.6)


def trend(rows: Rows, days: Rows, k: int, breaks: Mapping[date, str]) -> str:
    """Draws NDCG by day. No line crosses one of the `breaks`, where the way of measuring changed."""
    frame = pd.DataFrame(rows).assign(x=[row["day"].toordinal() for row in rows])
    gaps = pd.DataFrame({"x": [day.toordinal() - 0.5 for day in breaks]}, dtype=float)
    figure = _figure(3.4)
    published, expected = figure.subplots(1, 2)
    rankers = frame.groupby("ranker")["queries"].sum().nlargest(_MOST_RANKERS).sort_index().index
    lines = []
    for ranker in rankers:
        own = frame[frame["ranker"] == ranker].astype({"x": float}).merge(gaps, "outer")
        lines += published.plot(own["x"], own["ndcg"].astype(float), marker=".")
        expected.plot(own["x"], own["expected_ndcg"].astype(float), marker=".", color=lines[-1].get_color())
        middle, low, high = (own[f"corrected_{part}"].astype(float) for part in ("ndcg", "low", "high"))
        beside = own["x"] + 0.08 * len(lines)
        expected.errorbar(beside, middle, (middle - low, high - middle), fmt="D", ms=4, color=lines[-1].get_color())
    published.set_title(f"NDCG@{k} on the published grades", loc="left", fontsize=11)
    expected.set_title("Expected from the probabilities; \u25c6 corrected by an audit", loc="left", fontsize=11)
    for axes in (published, expected):
        _label_days(axes, days)
        for place in gaps["x"]:
            axes.axvline(place, color="grey", linestyle="--")
            axes.text(place, 0.98, " not comparable", transform=axes.get_xaxis_transform(), va="top", fontsize=8)
    for text in figure.legend(lines, rankers, loc="outside lower center", ncols=4, frameon=False).get_texts():
        text.set_parse_math(False)  # A ranker's name may hold dollar signs.
    return _address(figure)


def flow(stages: Rows) -> str:
    figure = _figure(0.9 + 0.4 * len(stages))
    axes = figure.subplots()
    names = [stage["stage"] for stage in stages]
    decided, reached = (np.array([stage[name] for stage in stages]) for name in ("pairs_decided", "pairs_in"))
    axes.barh(names, decided, color="#2b6cb0", label="decided here")
    bars = axes.barh(names, reached - decided, left=decided, color="#cbd5e0", label="passed on")
    axes.bar_label(bars, [f" {part:,} of {whole:,}" for part, whole in zip(decided, reached, strict=True)], fontsize=9)
    axes.set(xlim=(0, 1.2 * max(reached.max(), 1)), xlabel="Pairs")
    axes.invert_yaxis()
    axes.legend(loc="lower right", frameon=False)
    return _address(figure)


def grade_mix(rows: Rows, days: Rows, names: Sequence[str]) -> str:
    counts = pd.DataFrame(rows).pivot(index="day", columns="grade", values="count").fillna(0)
    shares = counts.div(counts.sum(axis=1), axis=0).reindex(columns=range(len(names)), fill_value=0)
    figure = _figure(2.6)
    axes = figure.subplots()
    places, colours = [day.toordinal() for day in shares.index], colormaps["RdYlBu"](np.linspace(0.1, 0.9, len(names)))
    for grade, name in enumerate(names):
        axes.bar(places, shares[grade], bottom=shares.iloc[:, :grade].sum(axis=1), color=colours[grade], label=name)
    _label_days(axes, days)
    axes.set(ylim=(0, 1), ylabel="Share of labels")
    for text in figure.legend(loc="outside right center", reverse=True, frameon=False).get_texts():
        text.set_parse_math(False)
    return _address(figure)
