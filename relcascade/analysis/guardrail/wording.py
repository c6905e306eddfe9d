"""Puts a guardrail's figures into tables."""

from relcascade.cascade.figures import Figures
from relcascade.terminal import number, printable, table

_VERDICTS = {
    "not_confirmed": "none: later days don't confirm it",
    "none_meets_target": "none meets the target",
    "no_scores": "none: the earlier days have no scores",
}


def describe_guardrail(found: Figures) -> str:
    titles = {"defects_kept": "defects kept", "good_impressions_lost": "good lost"}
    titles |= {"revenue_lost": "revenue lost"} if found["has_revenue"] else {}
    titles |= {"fill_rate": "fill rate"}
    names = ["cut-off", "defect rate (bound)", "on later days", *titles.values()]

    def cells(step: Figures) -> list[str]:
        rates = (
            f"{number(step[f'{period}_defect_rate'], '.1%')} ({step[f'{period}_upper_bound']:.1%})"
            for period in ("earlier", "later")
        )
        shares = (number(step[name], ".1%") for name in titles)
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
