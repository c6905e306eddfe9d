"""Starts a project without human labels: a prompted LLM grades pairs from the user's own search log."""

from datetime import date

import pandas as pd

from relcascade.errors import UserError
from relcascade.judgments.summary import grade_counts
from relcascade.llm.answers import ask, stored_answers, unanswered
from relcascade.llm.client import REQUEST_ADVICE, Client, estimated_tokens
from relcascade.llm.prompt import Prompt, llm_settings
from relcascade.sources.results import describe_days
from relcascade.sources.sample import sample_pairs
from relcascade.terminal import counted, printable
from relcascade.warehouse.store import Warehouse

_SET_ASIDE = {"not_a_grade": "the answer was not a grade", "refused": "the server refused the request"}


def draw_pairs(warehouse: Warehouse, count: int, first: date | None, last: date | None) -> pd.DataFrame:
    spark, settings = warehouse.spark, warehouse.settings
    if (pairs := sample_pairs(spark, settings, count, first=first, last=last)).empty:
        raise UserError(f"The log has no pair with a query and a title on those days. {describe_days(spark, settings)}")
    return pairs


def describe_plan(warehouse: Warehouse, pairs: pd.DataFrame) -> str:
    """Shows the prompt, and what asking for the pairs would spend. It sends nothing."""
    llm, prompt = llm_settings(warehouse.settings), Prompt(warehouse.settings)
    missing = unanswered(pairs, stored_answers(warehouse, prompt), prompt)
    tokens = sum(estimated_tokens(prompt.messages(row.query, row.product_text)) for row in missing.itertuples())
    example = prompt.messages(pairs["query"].iloc[0], pairs["product_text"].iloc[0])
    shown = "\n\n".join(f"[{message['role']}]\n{message['content']}" for message in example)
    cap = "so one run would stop early" if tokens > llm.max_total_tokens else "which is enough"
    return (
        "\n".join(map(printable, shown.split("\n")))
        + f"\n\nOf the {counted(len(pairs), 'pair')} drawn, {len(pairs) - len(missing):,} already have an answer. "
        f"Asking {llm.model} for the rest would take about {tokens:,} tokens.\n"
        f"llm.max_total_tokens is {llm.max_total_tokens:,}, {cap}. Nothing was sent."
    )


def bootstrap(warehouse: Warehouse, client: Client, pairs: pd.DataFrame) -> str:
    """Asks for the pairs' grades, and returns a summary."""
    prompt = Prompt(warehouse.settings)
    answers = ask(warehouse, client, prompt, pairs)
    graded = answers["grade"].dropna()
    lines = [
        f"{prompt.model} has graded {len(graded):,} of the {counted(len(pairs), 'pair')} drawn. "
        f"This run spent {client.tokens:,} tokens. The answers are in the table llm_labels."
    ]
    for reason, rows in answers.groupby("reason"):
        example = rows["answer"].mode()[0]
        lines.append(
            f"{counted(len(rows), 'pair was', 'pairs were')} set aside: {_SET_ASIDE[reason]}, as in {example!r}."
        )
    if graded.empty:
        raise UserError("\n".join([*lines, REQUEST_ADVICE if len(answers) else "Raise llm.max_total_tokens."]))
    return f"{grade_counts(graded, warehouse.settings.scale, 'Pairs')}\n\n" + "\n".join(lines)
