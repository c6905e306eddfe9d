"""Keeps every answer of an LLM in `llm_labels`, and asks only for those that it lacks.

A commit for each answer would be too slow, so answers go first to a journal file. If the process dies, the next
command commits the journal.
"""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any

import pandas as pd
from filelock import FileLock, Timeout
from pyspark.sql import functions as F
from tqdm import tqdm

from relcascade.errors import UserError
from relcascade.llm.prompt import Prompt
from relcascade.tables.history import LLM_LABELS
from relcascade.warehouse.inputs import label_split
from relcascade.warehouse.store import Warehouse

if TYPE_CHECKING:
    from relcascade.llm.client import Client

log = logging.getLogger(__name__)

_JOURNAL = "llm-answers.jsonl"


def stored_answers(warehouse: Warehouse, prompt: Prompt) -> pd.DataFrame:
    """One row for each input that the prompt was sent for, with its query's `split`. A grade beats a failure."""
    with _journal(warehouse):
        return _stored(warehouse, prompt)


def _stored(warehouse: Warehouse, prompt: Prompt) -> pd.DataFrame:
    rows = warehouse.read(LLM_LABELS, prompt_version=prompt.version)
    rows = rows.withColumn("split", label_split(warehouse.settings.labels.split))
    rows = rows.orderBy("input_key", F.col("grade").isNull(), F.desc("answered_at"))
    answers = rows.toArrow().to_pandas().drop_duplicates("input_key", ignore_index=True)
    return answers.rename(columns={"normalized_query": "query"})


def unanswered(pairs: pd.DataFrame, stored: pd.DataFrame, prompt: Prompt) -> pd.DataFrame:
    """The pairs to ask for. Those that `failed_before` come last.

    A refused pair is asked again, because a refusal costs nothing. An answer that was no grade was paid for, so its
    pair is asked again only with another request.
    """
    same_again = (stored["reason"] == "not_a_grade") & (stored["request"] == prompt.request_json)
    missing = pairs[~pairs["input_key"].isin(stored["input_key"][stored["grade"].notna() | same_again])]
    missing = missing.assign(failed_before=missing["input_key"].isin(stored["input_key"]))
    return missing.sort_values("failed_before", kind="stable")


def ask(warehouse: Warehouse, client: "Client", prompt: Prompt, pairs: pd.DataFrame) -> pd.DataFrame:
    """Returns the answers for `pairs`. If the cap on tokens stops it, some pairs have none."""
    with _journal(warehouse) as path:
        missing = unanswered(pairs, _stored(warehouse, prompt), prompt).rename(columns={"query": "normalized_query"})
        rows = missing.filter(
            ["input_key", "locale", "normalized_query", "product_id", "product_text", "failed_before"]
        )
        progress = tqdm(desc=prompt.model, total=len(rows), unit="pair", mininterval=1 if os.isatty(2) else 30)
        stamp = {"model": prompt.model, "prompt_version": prompt.version, "request": prompt.request_json}
        lock = Lock()
        with path.open("a", encoding="utf-8", buffering=1) as file, progress:

            def keep(row: dict[str, Any]) -> None:
                with lock:
                    file.write(json.dumps(row | stamp | {"answered_at": datetime.now(UTC)}, default=str) + "\n")
                    progress.update()

            try:
                finished = client.ask_all(prompt, rows.to_dict("records"), keep)
            except UserError as error:
                _commit(warehouse, path)
                raise UserError(f"{error}\nThe answers so far are kept. Run the command again to go on.") from None
        _commit(warehouse, path)
    if not finished:
        log.warning("Stopped at llm.max_total_tokens. To spend as much again and go on, repeat the command.")
    answers = stored_answers(warehouse, prompt)
    return answers[answers["input_key"].isin(pairs["input_key"])]


@contextmanager
def _journal(warehouse: Warehouse) -> Iterator[Path]:
    """Locks the journal, so that two commands don't pay for the same pairs, and commits what a crash left in it."""
    path = Path(warehouse.settings.storage.models, _JOURNAL)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(path.with_suffix(".lock")).acquire(blocking=False)
    except Timeout:
        raise UserError("Another command of this project is asking the LLM. Wait until it has ended.") from None
    with lock:
        _commit(warehouse, path)
        yield path


def _commit(warehouse: Warehouse, journal: Path) -> None:
    rows = []
    for line in journal.read_text(encoding="utf-8").splitlines() if journal.exists() else ():
        with suppress(ValueError):  # A crash may have cut the last line short.
            written = json.loads(line)
            row = {name: written.get(name) for name in LLM_LABELS.types}
            rows.append(row | {"answered_at": datetime.fromisoformat(written["answered_at"])})
    if rows:
        warehouse.append(LLM_LABELS, warehouse.rows(LLM_LABELS, rows))
    journal.unlink(missing_ok=True)
