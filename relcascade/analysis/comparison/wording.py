"""Puts a comparison's figures into words."""

from collections.abc import Mapping, Sequence
from typing import Any

from relcascade.metrics.intervals import format_interval
from relcascade.terminal import grade_name, number, printable, table

Figures = Mapping[str, Any]

_TEXT_SHOWN = 80
_METRICS = {
    "weighted_ndcg": "NDCG@{k} by traffic",
    "expected_ndcg": "Expected NDCG@{k}",
    "scaled_dcg": "Scaled DCG@{k}",
    "mrr": "MRR@{k}",
    "precision": "Precision@{k}",
    "defect_rate": "Defect rate",
    "zero_result_rate": "Zero-result rate",
    "judged_share": "Judged share",
}


def describe_change(parts: Figures) -> str:
    hidden = f", {parts['moved_ideals']:+.4f} as the ideal lists moved" if abs(parts["moved_ideals"]) >= 5e-5 else ""
    return (
        f"moved {parts['change']:+.4f}: {parts['on_common_queries']:+.4f} on common queries, "
        f"{parts['traffic_mix']:+.4f} from the mix of traffic{hidden}"
    )


def verdict(found: Figures) -> str:
    """One sentence that names the winner, and whose grades show it."""
    judge = "by people's grades" if found["audit_decides"] else "by the model's grades"
    if found["winner"]:
        return f"{printable(found['winner'])} is better, {judge}."
    by_model = f" By the model's alone, {printable(found['model_winner'])} would be." if found["model_winner"] else ""
    return f"Neither is shown to be better, {judge}.{by_model}"


def evidence(found: Figures) -> list[str]:
    """The difference with its interval, and what that interval covers."""
    audit, corrected = found["audit"], found["corrected_difference"]
    lines = [f"Difference by the model's grades, with its 95% interval: {format_interval(found['difference'])}"]
    if corrected:
        days = f" of {audit['days']}" if audit["days"] != found["days"] else ""
        return [
            *lines,
            f"Corrected by an audit of {audit['queries']:,} queries{days}: {format_interval(corrected)}",
            "The first interval covers only the choice of queries. The corrected one also covers the model's errors.",
            *["The other days show another gap, so the audit does not decide."] * (not found["audit_decides"]),
        ]
    lines.append("That interval covers the choice of queries, but not the model's errors: people may see another gap.")
    if audit:
        lines.append(
            f"People have graded every result of {audit['queries']} queries. A correction needs {audit['needed']}."
        )
    return lines


def _unmatched(found: Figures) -> list[str]:
    sides = zip(map(printable, found["sides"]), (found["only_first"], found["only_second"]), strict=True)
    if not (alone := [(name, only) for name, only in sides if only["queries"]]):
        return ["Both sides have the same queries."]
    if found["days"] is None:
        lines = [f"Queries that only {name} has: {only['queries']:,}." for name, only in alone]
        return [" ".join([*lines, "Each counts as an empty list on the other side."])]
    return [
        *(
            f"{only['traffic_share']:.1%} of the traffic of {name}, in {only['queries']:,} queries, has no counterpart."
            for name, only in alone
        ),
        "That traffic is left out. If the other side found nothing for it, log its empty searches too.",
    ]


def _result(result: Figures, names: Sequence[str]) -> str:
    grade = grade_name(result["grade"], names).ljust(max(map(len, names)))
    share = f" in {result['share']:.0%} of searches" if (result["share"] or 1) < 1 else ""
    text = (result["product_text"] or "")[:_TEXT_SHOWN]
    return printable(f"{result['position']:>4}  {grade}  {text} [{result['product_id'] or 'no id'}]{share}")


def _loss(loss: Figures, found: Figures) -> list[str]:
    name = " ".join(filter(None, (repr(loss["query"]), printable(loss["locale"]))))
    lines = ["", f"{name}: {loss['first']:.3f} against {loss['second']:.3f}"]
    for side, results, empty in zip(found["sides"], loss["results"], loss["zero_result_rate"], strict=True):
        lines.append(f"  {printable(side)}" + (f" (found nothing in {empty:.0%} of searches)" if empty else ""))
        lines += [_result(each, found["grade_names"]) for each in results]
    return (
        lines if any(loss["results"]) else [*lines, "  The commonest lists have the same products in the same order."]
    )


def describe_comparison(found: Figures) -> str:
    (first, second), k, overlap = map(printable, found["sides"]), found["k"], found["overlap"]
    queries = f"{found['difference']['queries']:,} " + (
        f"common queries, {found['days']}" if found["days"] else "queries"
    )
    lines = [
        verdict(found),
        "",
        f"NDCG@{k} on {queries}, release {found['release']}:",
        f"  {first}: {found['first']:.4f}",
        f"  {second}: {found['second']:.4f}",
        *evidence(found),
        f"{second} wins {found['wins']:,} queries, loses {found['losses']:,} and ties {found['ties']:,}.",
    ]
    if overlap["queries"]:
        lines.append(
            f"The top {k} have {overlap['shared_products']:.0%} of their products in common, "
            f"and are the same list for {overlap['same_lists']:.0%} of queries."
        )
    lines += _unmatched(found)
    if change := found["day_change"]:
        lines.append(f"The whole day's NDCG by traffic {describe_change(change)}.")
    cells = (
        [title.format(k=k), *(number(value, ".4f") for value in found[name].values())]
        for name, title in _METRICS.items()
    )
    lines += ["", table(["Metric", *found["sides"]], cells)]
    if found["worst_losses"]:
        lines += ["", f"The worst losses of {second}, at the places where the lists differ:"]
    return "\n".join([*lines, *(line for loss in found["worst_losses"] for line in _loss(loss, found))])
