"""Writes the text that `relcascade calibrate`, `evaluate` and `release list` print."""

from collections.abc import Mapping, Sequence

from relcascade.cascade.figures import Figures
from relcascade.release import Release
from relcascade.terminal import table

# If the cascade beats its largest stage by more than this, that stage is probably undertrained.
_SUSPICIOUS_LEAD = 0.03
_QUALITY = ("accuracy", "balanced_accuracy", "kappa", "severe_error_rate")
_LEGEND = """\
relative_cost      The cost of scoring, where the largest stage alone is 1.
difference         Accuracy minus that of the largest stage alone.
balanced_accuracy  The mean of the accuracies on each human grade.
kappa              Quadratic weighted kappa: 1 is full agreement with the human grades, and 0 is chance.
severe_error_rate  The share of the irrelevant pairs that were graded as relevant.
calls              The requests to an LLM for each pair.
ece                Expected calibration error: the mean gap between confidence and accuracy.
p_value            Tests whether a method's accuracy differs from that of best_rival, the best other method."""


def _cell(figures: Figures, name: str) -> str:
    value, interval = figures.get(name), figures.get(f"{name}_interval")
    if not isinstance(value, float):
        return "" if value is None else str(value)
    return f"{value:.3f}" + (f" \u00b1{max(interval[1] - value, value - interval[0]):.3f}" if interval else "")


def _table(title: str, rows: Mapping[str, Figures], *columns: str) -> str:
    cells = [[name, *(_cell(figures, column) for column in columns)] for name, figures in rows.items()]
    return table([title, *columns], cells)


def _promise(certificate: Figures, quality: str) -> str:
    if certificate["cost_budget"]:
        goal = f"costs at most {certificate['cost_budget']:g} times as much as the largest stage"
    else:
        margin = certificate["margin"] or certificate["expected_margin"]
        goal = f"loses at most {100 * margin:g} point{'' if margin == 0.01 else 's'} of {quality} to the largest stage"
        goal += "" if certificate["margin"] else ", going by the stages' calibrated probabilities"
    return f"{goal}, with {100 * certificate['confidence']:g}% confidence"


def _certificate_text(figures: Figures, by_paper_rule: bool, quality: str) -> str:
    if (certificate := figures["certificate"]) is None:
        return "Not certified: the thresholds were tuned on these same pairs, so the figures are optimistic."
    goal, needed = _promise(certificate, quality), certificate["labels_needed"]
    if certificate["passed"]:
        return f"Certified: the cascade {goal}."
    if by_paper_rule:
        return f"Not certified: these labels don't show that the cascade with your thresholds {goal}."
    if not needed:
        setting = "margin" if certificate["margin"] else "expected_margin"
        advice = f"More pairs are unlikely to help. Raise routing.{setting}, or the cheaper stages' training.epochs."
    elif certificate["margin"]:
        total = round(needed / figures["certify_share"], -2)
        advice = f"Importing about {total:,.0f} more labels ({needed:,} of them for this test) will probably be enough."
    else:
        advice = (
            f"Your log and labels gave the test only {figures['certify_queries']:,} queries. It needs no more labels: "
            "run `relcascade calibrate` again when the log has more distinct queries."
        )
    return f"Not certified, so the largest stage runs alone: these pairs don't show that a cascade {goal}.\n{advice}"


def describe_release(release: Release) -> str:
    figures, rule, llm = release.evaluation, release.policy["rule"], release.evaluation["llm"]
    quality = "agreement with the LLM" if llm else "accuracy"
    commonest = max(map(sum, figures["confusion"])) / figures["pairs"]
    lines = [
        f"Release {release.name} was measured on {figures['pairs']:,} held-out pairs. \u00b1 gives 95% intervals.",
        *([f"The LLM {llm} labelled them, not people, so the release's accuracy is unknown."] if llm else []),
        f"Its {quality} is {_cell(figures, 'accuracy')}. The largest stage alone gets "
        f"{figures['largest_accuracy']:.3f}, and always giving the commonest grade gets {commonest:.3f}.",
        f"Its kappa is {_cell(figures, 'kappa') or 'undefined'}, where guessing gets 0 and full agreement gets 1.",
        f"It runs at {figures['relative_cost']:.0%} of the cost of the largest stage.",
        _certificate_text(figures, rule["kind"] == "paper", quality),
    ]
    if figures["difference_interval"][0] > _SUSPICIOUS_LEAD:
        lines.append(
            "Warning: the largest stage looks undertrained, so matching it means little. Raise its training.epochs."
        )
    if rule["kind"] == "paper":
        thresholds = ", ".join(f"{threshold:.3f}" for threshold in rule["thresholds"])
        lines.append(f"Thresholds: {thresholds}. A stage decides a pair if its confidence exceeds its threshold.")
    if against := figures["against_live"]:
        change, low, high = (f"{100 * each:+.1f}" for each in (against["difference"], *against["difference_interval"]))
        lines.append(f"Against the live release {against['release']}, {quality} is {change} points ({low} to {high}).")
    costs = {stage.name: {"relative_cost": stage.relative_cost} for stage in release.stages}
    exits = {name: row | costs.get(name, {}) for name, row in figures["exits"].items() if name in costs or row["pairs"]}
    caption = f"The share of the pairs that each stage decided, its {quality} on them, and its cost for one pair:"
    return "\n".join([*lines, "", caption, _table("decided_by", exits, "share", "accuracy", "relative_cost")])


def list_releases(releases: Sequence[Release], live: str | None) -> str:
    if not releases:
        return "There are no releases. Run `relcascade train` and then `relcascade calibrate` to build one."
    rows = {
        release.name: {
            **release.evaluation,
            "labels": release.evaluation.get("llm") or "people",
            "live": "yes" if release.name == live else "",
            "certified": "yes" if release.certified else "no",
            "stages": ", ".join(release.stage_names),
        }
        for release in releases
    }
    columns = "live", "labels", "accuracy", "largest_accuracy", "relative_cost", "certified", "stages"
    return (
        f"{_table('release', rows, *columns)}\n\naccuracy is agreement with the labels, which people or an LLM gave. "
        "largest_accuracy is that of the largest stage alone, and relative_cost counts its cost as 1."
    )


def describe_study(study: Figures) -> str:
    policies, default = study["policies"], study["policies"]["default"]
    passed = sum(certificate["passed"] for certificate in default["certificates"])
    exits = {f"{name}: {at}": row for name in policies for at, row in policies[name]["exits"].items() if row["pairs"]}
    thresholds = {f"{row['threshold']:.2f}": row for row in study["sweep"]}
    slices = {f"{name}: {value}": row for name, values in default["slices"].items() for value, row in values.items()}
    grades = study["grade_names"]
    confusion = ([name, *counts] for name, counts in zip(grades, default["confusion"], strict=True))
    sections = [
        f"These figures cross-validate {study['pairs']:,} pairs from {study['queries']:,} queries, so no policy is "
        "tested on a query that it was fitted on. \u00b1 gives 95% intervals.",
        *([f"The LLM {study['llm']} labelled them, so `accuracy` is agreement with it."] if study.get("llm") else []),
        _LEGEND,
        _table("Routing policy", policies, "relative_cost", "difference", *_QUALITY, "ece"),
        f"The default policy was certified in {passed} of {study['folds']} folds. Where not, the largest stage ran.",
        _table("Model alone", study["baselines"] | study["models"], "relative_cost", *_QUALITY, "ece"),
        *(
            [_table("Prompted LLM", prompted, "pairs", "calls", *_QUALITY)]
            if (prompted := study.get("prompted"))
            else []
        ),
        _table("Calibration", study["calibration"], "relative_cost", *_QUALITY[:2], "ece", "best_rival", "p_value"),
        _table("Policy: deciding stage", exits, "share", "accuracy", "ece"),
        _table("Threshold of every stage", thresholds, "relative_cost", "accuracy"),
        _table("Adding one step at a time", study["ablation"], "relative_cost", "accuracy"),
        _table("Default policy, by slice", slices, "pairs", *_QUALITY),
        "The number of pairs with each human grade (rows) and each grade from the default policy (columns):",
        table(["Human grade", *grades], confusion),
    ]
    return "\n\n".join(sections)
