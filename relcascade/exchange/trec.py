"""TREC qrels and runs. Their queries are ids, so a file of topics goes beside each."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import pandas as pd

from relcascade.errors import UserError
from relcascade.exchange.files import read_text
from relcascade.exchange.output import text_file


def _topics_beside(path: Path) -> Path:
    return path.with_name(f"{path.name}.topics")


def _word(text: str) -> str:
    """Spaces part the fields, so they are percent-encoded, as is the percent sign."""
    return "".join(quote(each) if each.isspace() or each == "%" else each for each in text)


def _text(word: str) -> str:
    """Another tool's id may hold escapes of its own, as a URL does."""
    return unquote(word) if _word(unquote(word)) == word else word


def _write(lines: Iterable[tuple[Mapping[str, Any], str]], path: Path) -> None:
    with text_file(path) as out, text_file(_topics_beside(path)) as topics:
        last = None
        for row, rest in lines:
            if row["query_id"] != last:
                last = row["query_id"]
                topics.write(f"{last}\t{' '.join(row['query'].split())}\n")
            out.write(f"{last} {rest}\n")


def write_qrels(rows: Iterator[dict[str, Any]], path: Path) -> None:
    _write(((row, f"0 {_word(row['product_id'])} {row['grade']}") for row in rows), path)


def write_run(rows: Iterator[dict[str, Any]], path: Path) -> None:
    """Readers order by score and ignore the rank, so the score is minus the position."""

    def rest(row: Mapping[str, Any]) -> str:
        product = _word(row["product_id"] or f"unknown-{row['position']}")
        return f"Q0 {product} {row['position']} {-row['position']} {_word(row['ranker'])}"

    _write(((row, rest(row)) for row in rows), path)


def _lines(path: Path, encoding: str | None) -> dict[int, str]:
    lines = enumerate(read_text(path, encoding).replace("\r\n", "\n").replace("\r", "\n").split("\n"), start=1)
    return {number: line for number, line in lines if line.strip()}


def read_qrels(path: Path, topics: Path | None, encoding: str | None) -> pd.DataFrame:
    fields = ["topic", "iteration", "document", "grade"]
    rows = {number: line.split() for number, line in _lines(path, encoding).items()}
    for number, row in rows.items():
        if len(row) != len(fields):
            raise UserError(f"Line {number} of {path} has {len(row)} fields, and should have: {' '.join(fields)}.")
    topics = topics or _topics_beside(path)
    if not topics.is_file():
        raise UserError(f"{path} knows its queries by id. List each id, a tab and the query's text in {topics}.")
    entries = (line.split(maxsplit=1) for line in _lines(topics, encoding).values())
    texts = {entry[0]: entry[1].split("\t")[0].strip() for entry in entries if len(entry) == 2}
    frame = pd.DataFrame(list(rows.values()), index=list(rows), columns=fields, dtype=object)
    if len(unknown := frame["topic"][~frame["topic"].isin(texts)]):
        raise UserError(f"{topics} lacks the topic {unknown.iloc[0]!r} of line {unknown.index[0]} in {path}. Add it.")
    return frame[["grade"]].assign(query=frame["topic"].map(texts), product_id=frame["document"].map(_text))
