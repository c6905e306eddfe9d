"""Comparisons, guardrails, features, agreement and estimates as text for a terminal."""

from collections.abc import Sequence

from relcascade.report.words import Figures
from relcascade.terminal import printable, table

_TEXT_SHOWN = 80
_VERDICTS = {
    "not_confirmed": "none: later days don't confirm it",
    "none_meets_target": "none meets the target",
    "no_scores": "none: the earlier days have no scores",
}


def number(value: float | None, format: str = ".3f") -> str:
    return "-" if value is None else f"{value:{format}}"


def _interval(estimate: Figures, format: str = "+.4f") -> str:
    return "{} ({} to {})".format(*(number(estimate[end], format) for end in ("mean", "low", "high")))


def describe_change(parts: Figures) -> str:
    hidden = f", {parts['moved_ideals']:+.4f} as the ideal lists moved" if abs(parts["moved_ideals"]) >= 5e-5 else ""
    return (
        f"moved {parts['change']:+.4f}: {parts['on_common_queries']:+.4f} on common queries, "
        f"{parts['traffic_mix']:+.4f} from the mix of traffic{hidden}"
    )


def describe_comparison(found: Figures) -> str:
    first, second = map(printable, found["sides"])
    lines = [
        f"NDCG@{found['k']} on {found['difference']['queries']:,} common queries, {found['days']}, "
        f"release {found['release']}:",
        f"  {first}: {found['first']:.4f}",
        f"  {second}: {found['second']:.4f}",
        f"Difference, with its 95% interval: {_interval(found['difference'])}",
        f"{printable(found['winner'])} is better." if found["winner"] else "Neither is shown to be better.",
        f"{second} wins {found['wins']:,} queries, loses {found['losses']:,} and ties {found['ties']:,}.",
    ]
    if change := found["day_change"]:
        lines.append(f"The whole day's NDCG by traffic {describe_change(change)}.")
    if found["worst_losses"]:
        lines += ["", f"The worst losses of {second}, with each side's first results and their grades:"]
    for loss in found["worst_losses"]:
        name = " ".join(filter(None, (repr(loss["query"]), printable(loss["locale"]))))
        lines += ["", f"{name}: {loss['first']:.3f} against {loss['second']:.3f}"]
        for side, results in zip((first, second), loss["results"], strict=True):
            lines.append(f"  {side}")
            lines += [
                f"    {number(each['grade'], 'd')}  "
                + printable(f"{(each['product_text'] or '')[:_TEXT_SHOWN]} [{each['product_id']}]")
                for each in results
            ]
    return "\n".join(lines)


def describe_guardrail(found: Figures) -> str:
    names = ["cut-off", "defect rate (bound)", "later (bound)", "defects kept", "good lost", "queries emptied"]

    def cells(step: Figures) -> list[str]:
        rates = (
            f"{number(step[f'{period}_defect_rate'], '.1%')} ({step[f'{period}_upper_bound']:.1%})"
            for period in ("earlier", "later")
        )
        shares = (f"{step[name]:.1%}" for name in ("defects_kept", "good_impressions_lost", "queries_emptied"))
        return ["keep all" if step["cutoff"] is None else f"{step['cutoff']:.6g}", *rates, *shares]

    def advice(group: Figures) -> list[str]:
        where = "all" if group["slice"] == "all" else f"{group['slice']} = {group['slice_value']}"
        audit = f"yes, {group['audited_queries']} queries" if group["corrected"] else "no"
        step = cells(group["recommended"]) if group["recommended"] else [_VERDICTS[group["verdict"]]]
        return [group["ranker"], where, audit, *step, *[""] * (len(names) - len(step))]

    sweeps = [
        f"Ranker {printable(group['ranker'])}\n{table(names, map(cells, group['sweep']))}"
        for group in found["groups"]
        if group["slice"] == "all"
    ]
    heading = (
        f"The loosest cut-off on {printable(found['score'])} whose upper 95% bound on the defect rate is at most "
        f"{found['max_defect_rate']:.1%}, fitted on {found['fitted_on']} and confirmed on {found['confirmed_on']}:"
    )
    advised = table(["ranker", "slice", "corrected by audit", *names], map(advice, found["groups"]))
    return "\n\n".join([*sweeps, f"{heading}\n{advised}"])


def describe_features(found: Figures) -> str:
    def cells(row: Figures) -> list[str]:
        helps = (row["ndcg_gain"]["low"] or 0) > max(row["shuffled_gain"]["mean"] or 0, 0)
        return [
            *(row["feature"], row["ranker"], f"{row['coverage']:.1%}", _interval(row["agreement"], "+.3f")),
            *(_interval(row["ndcg_gain"]), _interval(row["shuffled_gain"]), "yes" if helps else "not shown"),
        ]

    names = ["feature", "ranker", "coverage", "agreement", f"held-out NDCG@{found['k']} gain", "shuffled", "helps"]
    return f"{found['days']}, with 95% intervals:\n{table(names, map(cells, found['features']))}"


def describe_agreement(rows: Sequence[Figures]) -> str:
    counts, shares = ("ratings", "pairs", "pairs_rated_twice"), ("between_raters", "model_on_those", "model_on_all")
    cells = (
        [row["purpose"], *(f"{row[name]:,}" for name in counts), *(number(row[name], ".1%") for name in shares)]
        for row in rows
    )
    heading = "How often two ratings of a pair give the same grade, and how often the model's grade equals a rating:"
    return f"{heading}\n{table(['purpose', *counts, *shares], cells)}"


def describe_estimate(days: Sequence[Figures], release: str, cap: float | None) -> str:
    names = ("pairs", "cache_hits", "cost", "model_seconds")
    total = {"day": "all"} | {name: sum(day[name] for day in days) for name in names}
    cells = ([row["day"], *(f"{row[name]:,.0f}" for name in names)] for row in (*days, total))
    capped = f" budget.max_cost would hold each day to {cap:,.0f}." if cap else ""
    return (
        f"{table(['day', *names], cells)}\n\nAn estimate for release {release}; nothing was scored. "
        f"A pair on the largest stage costs 1.{capped}"
    )
