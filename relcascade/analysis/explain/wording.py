"""Puts the explanation of a query or a pair into words."""

from collections.abc import Mapping, Sequence
from typing import Any

from relcascade.analysis.causes import CAUSE_WORDS
from relcascade.config.stages import HUMAN, VOTE
from relcascade.terminal import grade_name, number, printable, table

Figures = Mapping[str, Any]

_TEXT_SHOWN = 60
_PURPOSES = {"train": "for training", "audit": "in an audit", "override": "as an override"}
_OUTCOMES = {
    "accepted": "So the pair stopped here, with the grade {grade}.",
    "deferred": "So the pair went on.",
    "capped": "So the pair was to go on, but budget.max_cost was spent. It stopped here, with the grade {grade}.",
    "voted": "No stage was sure enough, so they voted, and {grade} won. A tie goes to the higher grade.",
    "unscorable": "No stage is left to ask.",
}


def describe_explanation(found: Figures) -> str:
    name = " ".join(filter(None, (repr(found["query"]), printable(found["locale"]))))
    lines = [f"The query {name} on {found['day']}, labelled by release {found['release']}."]
    if not found["previous_day"]:
        lines.append("None of the 13 days before has this query, so there is no earlier list to compare with.")
    elif change := found["change_of_measure"]:
        lines.append(f"{change} after {found['previous_day']}, so figures and grades may have moved for that alone.")
    if found["product_id"]:
        return "\n".join([*lines, "", *_pair(found, found["products"][found["product_id"]])])
    return "\n".join([*lines, *(line for each in found["lists"] for line in ("", *_list(found, each)))])


def _figures(figures: Figures, k: int) -> str:
    empty = f", and {rate:.0%} of searches found nothing" if (rate := figures["zero_result_rate"]) else ""
    return f"NDCG@{k} {number(figures['ndcg'])} over {figures['impressions']:,.0f} searches{empty}"


def _list(found: Figures, shown: Figures) -> list[str]:
    names, previous, k = found["grade_names"], shown["previous"], found["k"]
    lines = [f"{printable(shown['ranker'])} has {_figures(shown, k)}."]
    if previous:
        lines.append(f"On {found['previous_day']} it had {_figures(previous, k)}.")
    if shown["cause"]:
        lines.append(f"The main fault is that {CAUSE_WORDS[shown['cause']]}.")

    def cells(result: Figures) -> list[str]:
        product = found["products"].get(result["product_id"]) or {"label": None, "stages": [], "ratings": []}
        label = product["label"] or {}
        text = (label or product.get("previous_label") or {}).get("product_text") or ""
        grade = grade_name(label["grade"], names) if label else product.get("rejected") or "no label"
        answers = [f"{visit['stage']}: {_answer(visit, names)}" for visit in product["stages"]]
        return [
            result["position"] or "gone",
            *([result["previous_position"] or "new"] if previous else []),
            result["product_id"] or "",
            text[:_TEXT_SHOWN],
            grade if result["position"] or label else "",
            number(label.get("confidence"), ".2f"),
            ", ".join([*answers, *[VOTE] * (label.get("decided_by") == VOTE)]),
            ", ".join(_rated(rating, names) for rating in product["ratings"]),
        ]

    if rows := [*shown["results"], *shown["dropped"]]:
        columns = ["place", *["was"] * bool(previous), "id", "product", "grade", "confidence", "stages", "people"]
        lines.append(table(columns, map(cells, rows)))
    if any((result["share"] or 1) < 1 for result in shown["results"]):
        lines.append("The query's searches got different lists. This is the commonest.")
    return lines


def _answer(visit: Figures, names: Sequence[str]) -> str:
    return "no answer" if visit["grade"] is None else grade_name(visit["grade"], names)


def _rated(rating: Figures, names: Sequence[str]) -> str:
    return rating["rating"] if rating["grade"] is None else grade_name(rating["grade"], names)


def _pair(found: Figures, product: Figures) -> list[str]:
    names, label, previous = found["grade_names"], product["label"], product["previous_label"]
    heading = f"The product {found['product_id']!r}"
    if label:
        by = {HUMAN: "an override by people", VOTE: "the stages' vote"}.get(label["decided_by"], label["decided_by"])
        lines = [
            f"{heading} reads {label['product_text']!r}.",
            f"Its grade is {grade_name(label['grade'], names)}, decided by {by}. "
            f"The chance that a person would give the same is {label['confidence']:.0%}.",
        ]
    else:
        why = f"it was set aside as {product['rejected']}" if product["rejected"] else "[budget] left it out"
        lines = [f"{heading} has no label, because {why}."]
    if previous:
        changed = label and previous["product_text"] != label["product_text"]
        text = f", and it read {previous['product_text']!r}" if changed else ""
        lines.append(f"On {found['previous_day']} its grade was {grade_name(previous['grade'], names)}{text}.")
    for visit in product["stages"]:
        lines += ["", *_visit(visit, names)]
    if label and (not product["stages"] or product["stages"][-1]["outcome"] == "deferred"):
        lines += ["", "The release or a stage's answer is no longer stored, so some stages can't be shown."]
    return [*lines, "", *_ratings(product["ratings"], names), "", *(_place(found, each) for each in found["lists"])]


def _visit(visit: Figures, names: Sequence[str]) -> list[str]:
    lines = [f"Stage {visit['stage']} read: {printable(visit['read'])}"]
    if visit["truncated"]:
        lines.append("  The product's text was cut to fit the stage's max_length.")
    if visit["probabilities"]:
        chances = (f"{grade_name(grade, names)} {chance:.0%}" for grade, chance in enumerate(visit["probabilities"]))
        lines += [f"  It answered {_answer(visit, names)}: {', '.join(chances)}.", f"  {visit['reason']}"]
    else:
        lines.append("  It gave no answer.")
    return [*lines, f"  {_OUTCOMES[visit['outcome']].format(grade=grade_name(visit['cascade_grade'], names))}"]


def _ratings(ratings: Sequence[Figures], names: Sequence[str]) -> list[str]:
    return [
        printable(
            f"{rating['rater'] or 'A rater'} gave it {_rated(rating, names)} {_PURPOSES[rating['purpose']]}, "
            f"on {rating['labelled_at']:%Y-%m-%d} ({rating['file']})."
        )
        for rating in ratings
    ] or ["No person has rated this pair."]


def _place(found: Figures, shown: Figures) -> str:
    result: Figures = next(iter([*shown["results"], *shown["dropped"]]), {})
    now, before = (
        f"at place {place}" if (place := result.get(name)) else "not" for name in ("position", "previous_position")
    )
    earlier = f" On {found['previous_day']} it was {before.replace('not', 'not there')}." if shown["previous"] else ""
    return f"It is {now} in the commonest list of {printable(shown['ranker'])}.{earlier}"
