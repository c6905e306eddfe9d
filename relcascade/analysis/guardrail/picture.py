"""Draws what each cut-off gives up, against the defects that it removes."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from relcascade.cascade.figures import Figures
from relcascade.folders import atomic_write
from relcascade.terminal import printable

_MOST_RANKERS = 6
_TICK_GAP = 0.11


@rc_context({"text.parse_math": False})  # A ranker's name may hold dollar signs.
def draw_costs(found: Figures, path: Path) -> None:
    """Gives a panel to each ranker that has a cut-off to try. Of very many, it takes those that earn the most."""
    rankers = [group for group in found["groups"] if group["slice"] == "all"]
    rankers = sorted(rankers, key=lambda group: (len(group["sweep"]) == 1, -(group["revenue"] or 0)))[:_MOST_RANKERS]
    figure = Figure(figsize=(7, 4 * len(rankers)), layout="constrained")
    for (axes,), group in zip(figure.subplots(len(rankers), squeeze=False), rankers, strict=True):
        _panel(axes, group, printable(found["score"]))
    with atomic_write(path) as draft:
        figure.savefig(draft, format="png")


def _panel(axes: Axes, group: Figures, score: str) -> None:
    steps = group["sweep"]
    removed = [1 - step["defects_kept"] for step in steps]
    costs = {
        "Revenue": [step["revenue_lost"] for step in steps],
        "Good impressions": [step["good_impressions_lost"] for step in steps],
        "Fill rate, in points": [steps[0]["fill_rate"] - step["fill_rate"] for step in steps],
    }
    for name, values in costs.items():
        if values[0] is not None:
            axes.plot(removed, values, marker=".", label=name)
    ticks = {0.0: "keep all"}
    for step, place in zip(steps[1:], removed[1:], strict=True):
        if place >= max(ticks) + _TICK_GAP:
            ticks[place] = f"{step['cutoff']:.3g}"
    axes.secondary_xaxis("top", xlabel=f"Cut-off on {score}").set_xticks(list(ticks), list(ticks.values()))
    if best := group["recommended"]:
        cutoff = "keep all" if best["cutoff"] is None else f"{best['cutoff']:.6g}"
        axes.axvline(1 - best["defects_kept"], color="grey", linestyle="--", label=f"Recommended: {cutoff}")
    axes.set_title(printable(group["ranker"]), loc="left", fontweight="bold")
    axes.set(xlabel="Defects removed", ylabel="Given up", xlim=(-0.02, 1.02))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="upper left", frameon=False)
