"""Releases and evaluations as text for a terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from relcascade.release import Release
from relcascade.terminal import table

Figures = Mapping[str, Any]

_FAR_AHEAD = 0.03
_QUALITY = ("accuracy", "balanced_accuracy", "kappa", "severe_error_rate")


def _cell(figures: Figures, name: str) -> str:
    value, interval = figures.get(name), figures.get(f"{name}_interval")
    if not isinstance(value, float):
        return "" if value is None else str(value)
    return f"{value:.3f}" + (f" \u00b1{max(interval[1] - value, value - interval[0]):.3f}" if interval else "")


def _table(title: str, rows: Mapping[str, Figures], *columns: str) -> str:
    cells = [[name, *(_cell(figures, column) for column in columns)] for name, figures in rows.items()]
    return table([title, *columns], cells)


def _points(difference: float) -> str:
    return f"{100 * difference:+.1f} points"


def _promise(certificate: Figures | None, by_paper_rule: bool, certify_share: float) -> str:
    if certificate is None:
        return "No certificate: these queries picked the thresholds, so the figures flatter."
    if certificate["cost_budget"]:
        goal = f"a cost of at most {certificate['cost_budget']:g} of the largest stage's"
    else:
        goal = f"accuracy at most {100 * certificate['margin']:g} point(s) below the largest stage's"
    goal += f", with {100 * certificate['confidence']:g}% confidence"
    if certificate["passed"]:
        return f"Certified: {goal}."
    if by_paper_rule:
        return f"Not certified: the set thresholds could not be shown to give {goal}."
    needed = certificate["labels_needed"]
    remedy = (
        f"Importing about {round(needed / certify_share, -2):,.0f} more labels ({needed:,} of which would certify) "
        "is likely to be enough."
        if needed
        else "More labels are unlikely to help: widen routing.margin, or try `relcascade train --distill`."
    )
    return f"No cheaper policy could be shown to give {goal}, so the largest stage runs alone. {remedy}"


def describe_release(release: Release) -> str:
    figures, rule = release.evaluation, release.policy["rule"]
    lines = [
        f"Release {release.name}, on {figures['pairs']:,} held-out pairs:",
        f"Accuracy {_cell(figures, 'accuracy')}, {_points(figures['difference'])} against the largest stage, "
        f"at {figures['relative_cost']:.2f} of its cost.",
        _promise(figures["certificate"], rule["kind"] == "paper", figures["certify_share"]),
    ]
    commonest = max(map(sum, figures["confusion"])) / figures["pairs"]
    if figures["largest_accuracy"] <= commonest or figures["difference_interval"][0] > _FAR_AHEAD:
        lines.append(
            f"Warning: the largest stage alone gets {figures['largest_accuracy']:.3f}, and always giving the commonest "
            f"grade {commonest:.3f}. It is a weak yardstick: raise its training.epochs, or import more labels."
        )
    if rule["kind"] == "paper":
        lines.append("Thresholds: " + ", ".join(f"{threshold:.3f}" for threshold in rule["thresholds"]) + ".")
    if against := figures["against_live"]:
        low, high = against["difference_interval"]
        interval = f"{100 * low:+.1f} to {100 * high:+.1f}"
        lines.append(f"Against the live {against['release']}: {_points(against['difference'])} ({interval}).")
    costs = {stage.name: {"relative_cost": stage.relative_cost} for stage in release.stages}
    exits = {name: row | costs.get(name, {}) for name, row in figures["exits"].items() if name in costs or row["pairs"]}
    return "\n".join([*lines, "", _table("exit", exits, "share", "accuracy", "relative_cost")])


def list_releases(releases: Sequence[Release], live: str | None) -> str:
    rows = {
        release.name: {
            **release.evaluation,
            "live": "yes" if release.name == live else "",
            "certified": "yes" if release.certified else "no",
            "stages": ", ".join(release.stage_names),
        }
        for release in releases
    }
    return _table("release", rows, "live", "accuracy", "largest_accuracy", "relative_cost", "certified", "stages")


def describe_study(study: Figures) -> str:
    policies, default = study["policies"], study["policies"]["default"]
    passed = sum(certificate["passed"] for certificate in default["certificates"])
    exits = {f"{name}: {exit}": row for name, policy in policies.items() for exit, row in policy["exits"].items()}
    slices = {f"{name}: {value}": row for name, values in default["slices"].items() for value, row in values.items()}
    confusion = {
        str(grade): {str(n): count for n, count in enumerate(row)} for grade, row in enumerate(default["confusion"])
    }
    sections = [
        f"{study['pairs']:,} pairs of {study['queries']:,} queries, each judged by policies that never saw its query. "
        "\u00b1 gives 95% intervals.",
        _table("Policy", policies, "relative_cost", "difference", *_QUALITY, "ece"),
        f"The default was certified in {passed} of {study['folds']} folds; in any other, the largest stage ran alone.",
        _table("Model alone", study["baselines"] | study["models"], "relative_cost", *_QUALITY, "ece"),
        _table("Calibration", study["calibration"], "relative_cost", *_QUALITY[:2], "ece", "best_rival", "p_value"),
        _table("Exit", {name: row for name, row in exits.items() if row["pairs"]}, "share", "accuracy", "ece"),
        _table("Threshold", {f"{row['threshold']:.2f}": row for row in study["sweep"]}, "relative_cost", "accuracy"),
        _table("Ablation", study["ablation"], "relative_cost", "accuracy"),
        _table("Default, by slice", slices, "pairs", *_QUALITY),
        _table("Human grade \\ default's", confusion, *confusion),
    ]
    return "\n\n".join(sections)
