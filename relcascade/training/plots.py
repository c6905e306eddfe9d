"""Draws the plots of `relcascade evaluate`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

# A bin with fewer pairs is mostly noise.
_MIN_BIN_PAIRS = 30


def draw_study(study: Mapping[str, Any], folder: Path) -> None:
    """Writes `reliability.png` and `frontier.png`."""
    figure = Figure(figsize=(15, 5), layout="constrained")
    panels = {"models": "Uncalibrated models", "calibration": "Calibration methods", "policies": "Routing policies"}
    for axes, (section, title) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        _reliability(axes, study[section], title)
    figure.savefig(folder / "reliability.png")
    figure = Figure(figsize=(8, 5), layout="constrained")
    _frontier(figure.subplots(), study)
    figure.savefig(folder / "frontier.png")


def _reliability(axes: Axes, entries: Mapping[str, Any], title: str) -> None:
    axes.plot([0, 1], [0, 1], ":", color="grey")
    for name, figures in entries.items():
        bins = [point for point in figures["reliability"] if point["pairs"] >= _MIN_BIN_PAIRS]
        points = [point["confidence"] for point in bins], [point["accuracy"] for point in bins]
        axes.plot(*points, marker=".", label=f"{name} (ECE {figures['ece']:.3f})")
    axes.set(title=title, xlabel="Confidence", ylabel="Accuracy", xlim=(0, 1), ylim=(0, 1))
    axes.legend(loc="upper left")


def _frontier(axes: Axes, study: Mapping[str, Any]) -> None:
    for section, name in (("frontier", "gain rule, at each budget"), ("sweep", "paper's rule, one threshold for all")):
        points = study[section]
        axes.plot([point["relative_cost"] for point in points], [point["accuracy"] for point in points], label=name)
    for name, figures in study["models"].items():
        place = figures["relative_cost"], figures["accuracy"]
        axes.plot(*place, "kx")
        axes.annotate(name, place, xytext=(6, -12), textcoords="offset points")
    for name, figures in study["policies"].items():
        spread = figures["accuracy"] - figures["accuracy_interval"][0]
        axes.errorbar(figures["relative_cost"], figures["accuracy"], spread, fmt="o", capsize=3, label=name)
    axes.set(xlabel="Cost (the largest stage alone is 1)", ylabel="Accuracy on unseen queries", xlim=(0, None))
    axes.legend(loc="lower right")
