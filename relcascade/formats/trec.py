"""TREC qrels and runs. They refer to queries (topics) by id, so a `.topics` file beside each gives the texts."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import pandas as pd

from relcascade.errors import UserError
from relcascade.formats.reading import read_text
from relcascade.formats.writing import text_file

# Whitespace separates the fields, so we percent-encode it inside an id, along with the percent sign itself.
_ESCAPES = {code: quote(chr(code)) for code in range(ord("\u3000") + 1) if chr(code).isspace() or chr(code) == "%"}
# Spark uses these two patterns too. An id with any other escape, such as a URL from another tool, is not decoded.
OUR_ESCAPES = "|".join(_ESCAPES.values())
TOPIC_LINE = r"^\s*(\S+)\s+([^\t]*[^\s])"  # The id, and then the text up to any further tab.
_QRELS_FIELDS = ["topic", "iteration", "document", "grade"]
_RUN_FIELDS = ["topic", "Q0", "document", "rank", "score", "tag"]


def _write(lines: Iterable[tuple[Mapping[str, Any], Iterable[object]]], path: Path) -> None:
    """Each of the `lines` is a row, which gives the topic, and the fields that follow the topic's id."""
    with text_file(path) as out, text_file(Path(f"{path}.topics")) as topics:
        topic = None
        for row, fields in lines:
            if row["query_id"] != topic:
                topic = row["query_id"]
                topics.write(f"{topic}\t{' '.join(row['query'].split())}\n")
            print(topic, *(str(field).translate(_ESCAPES) for field in fields), file=out)


def write_qrels(rows: Iterator[dict[str, Any]], path: Path) -> None:
    _write(((row, (0, row["product_id"], row["grade"])) for row in rows), path)


def write_run(rows: Iterator[dict[str, Any]], path: Path) -> None:
    """TREC tools sort by score and ignore the rank, so the score is minus the position."""
    ranked = ((row, row["position"]) for row in rows)
    _write(((row, ("Q0", row["product_id"] or f"unknown-{n}", n, -n, row["ranker"])) for row, n in ranked), path)


def _lines(path: Path, encoding: str | None) -> list[str]:
    return re.split(r"\r\n?|\n", read_text(path, encoding))


def _fields(path: Path, encoding: str | None, names: list[str]) -> pd.DataFrame:
    """Returns the fields of each line, indexed by its number, with the `document` decoded as `product_id`."""
    rows = {number: line.split() for number, line in enumerate(_lines(path, encoding), start=1) if line.strip()}
    for number, row in rows.items():
        if len(row) != len(names):
            raise UserError(f"Line {number} of {path} has {len(row)} fields. It needs: {' '.join(names)}.")
    frame = pd.DataFrame(list(rows.values()), index=list(rows), columns=names, dtype=object)
    ids = frame["document"].map(lambda word: word if "%" in re.sub(OUR_ESCAPES, "", word) else unquote(word))
    return frame.assign(product_id=ids)


def topics_file(path: Path, given: Path | None = None) -> Path:
    if not (topics := given or Path(f"{path}.topics")).is_file():
        raise UserError(f"{path} refers to queries by id. List each id, a tab and the query's text in {topics}.")
    return topics


def read_topics(path: Path, encoding: str | None) -> dict[str, str]:
    return topic_texts((entry for line in _lines(path, encoding) for entry in re.findall(TOPIC_LINE, line)), path)


def read_qrels(path: Path, topics: Path | None, encoding: str | None) -> pd.DataFrame:
    frame, topics = _fields(path, encoding, _QRELS_FIELDS), topics_file(path, topics)
    queries = query_texts(frame["topic"], read_topics(topics, encoding).items(), topics)
    return frame[["grade"]].assign(query=queries, product_id=frame["product_id"])


def starts_as_run(path: Path, encoding: str | None) -> bool:
    return bool(re.match(r"\s*\S+[ \t]+[Qq]?0[ \t]", read_text(path, encoding)))


def read_run(path: Path, encoding: str | None) -> pd.DataFrame:
    """Like trec_eval, this ignores the ranks, and orders each list by score and then by descending id."""
    run = _fields(path, encoding, _RUN_FIELDS)
    scores = pd.to_numeric(run["score"], errors="coerce")
    if (bad := scores.isna()).any():
        raise UserError(f"Line {bad.idxmax()} of {path} has the score {run['score'][bad.idxmax()]!r}. Give a number.")
    ranked = run.assign(score=scores).sort_values(["score", "document"], ascending=False)
    positions = (ranked.groupby(["tag", "topic"]).cumcount() + 1).astype(str)
    return pd.DataFrame(
        {"ranker": run["tag"], "query_id": run["topic"], "product_id": run["product_id"], "position": positions}
    )


def topic_texts(topics: Iterable[tuple[str, str]], path: str | Path) -> dict[str, str]:
    """Maps each id in the file at `path` to its text, and refuses an id that has two."""
    texts: dict[str, str] = {}
    for topic, text in topics:
        if texts.setdefault(topic, text) != text:
            raise UserError(f"{path} gives the id {topic!r} two texts, {texts[topic]!r} and {text!r}. Remove one.")
    return texts


def query_texts(ids: pd.Series, topics: Iterable[tuple[str, str]], path: Path) -> pd.Series:
    """Looks up the `ids`, which are indexed by row number, among the (id, text) `topics` that `path` holds."""
    texts = topic_texts(topics, path)
    if len(unknown := ids[~ids.isin(texts)]):
        raise UserError(f"{path} lacks the id {unknown.iloc[0]!r} that is used in row {unknown.index[0]}. Add it.")
    return ids.map(texts)
