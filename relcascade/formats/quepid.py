"""Quepid's files. A case is CSV with a `rating` column. A book is JSON, or CSV with a column for each judge."""

import csv
import json
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from relcascade.errors import UserError
from relcascade.formats.origin import MADE_BY, MODEL_NOTE, OUR_MODEL
from relcascade.formats.reading import cell_text, parse_json, read_table, text_of
from relcascade.formats.rows import FORMULA, json_array
from relcascade.formats.writing import text_file
from relcascade.names import fold

log = logging.getLogger(__name__)

_OUR_JUDGE = "relcascade"


def _write_csv(rows: Iterator[dict[str, Any]], path: Path, judge: str) -> None:
    """Escapes formulas with a leading space, as Quepid does. An apostrophe would become part of the query."""
    with text_file(path) as out:
        writer = csv.writer(out, lineterminator="\n")
        writer.writerow(["query", "docid", judge])
        for row in rows:
            texts = " ".join(row["query"].split()), row["product_id"]
            writer.writerow([*(f" {text}" if FORMULA.match(text) else text for text in texts), row["grade"]])


def write_case(rows: Iterator[dict[str, Any]], path: Path) -> None:
    """Leaves out and reports rows with a comma and a quote in one cell, because Quepid would refuse the whole file."""
    left_out: Counter[str] = Counter()

    def is_importable(row: dict[str, Any]) -> bool:
        bad_cells = [text for text in (row["query"], row["product_id"]) if "," in text and '"' in text]
        left_out.update(bad_cells[:1])
        return not bad_cells

    _write_csv(filter(is_importable, rows), path, "rating")
    if left_out:
        log.warning(
            "Left out %s of the labels, because Quepid can't import a case whose query or id holds both a comma and "
            "a quote, as %r does. `relcascade export quepid-book --output book.json` includes them.",
            *(f"{left_out.total():,}", next(iter(left_out))),
        )


def write_book(rows: Iterator[dict[str, Any]], path: Path, names: Sequence[str]) -> None:
    """`names` are the grade names. Judgements get no `user_email`, because Quepid refuses an unknown address."""
    if path.suffix.lower() != ".json":
        _write_csv(rows, path, _OUR_JUDGE)
        log.warning("%s is a CSV file, and Quepid imports a book only as JSON. For that, end the name in .json.", path)
        return
    # Quepid shows these numbers to judges, so a scale named 1 to 4 must use 1 to 4 here, and not 0 to 3.
    numbers = list(map(int, names) if all(re.fullmatch(r"-?\d+", name) for name in names) else range(len(names)))
    book = {"name": path.stem, "scale": numbers, "scale_with_labels": dict(zip(numbers, names, strict=True))}
    judgement = {"unrateable": False, "judge_later": False, "explanation": MODEL_NOTE}
    pairs = (
        {
            "query_text": row["query"],
            "doc_id": row["product_id"],
            "position": row["best_position"],
            "document_fields": json.dumps({"title": row["product_text"]}),
            "judgements": [{"rating": numbers[row["grade"]], **judgement}],
        }
        for row in rows
    )
    with text_file(path) as out:
        out.write(json.dumps(book).removesuffix("}") + ', "query_doc_pairs": ')
        out.writelines(json_array(map(json.dumps, pairs)))
        out.write("}\n")


def read_csv(path: Path, encoding: str | None) -> pd.DataFrame:
    """Reads a case or a book. The result has a row for each pair and judge, even where the rating is blank."""
    table = read_table(path, ["query", "docid"], "Export it from Quepid again.", encoding)
    pairs = pd.DataFrame({"query": text_of(table, "query"), "product_id": text_of(table, "docid")}, table.index)
    columns = [(name, column) for name, column in table.items() if fold(name) not in ("query", "docid")]
    columns = [(name, column) for name, column in columns if fold(name) == "rating"] or columns
    if not columns:
        raise UserError(f"{path} has no column of ratings after query and docid. Export it from Quepid again.")
    judges = []
    for name, column in columns:
        rows = pairs.assign(grade=text_of(column.to_frame(), name), rater=None if fold(name) == "rating" else name)
        judges.append(rows.assign(**{MADE_BY: OUR_MODEL if fold(name) == _OUR_JUDGE else ""}))
    return pd.concat(judges).sort_index(kind="stable")


def read_book(book: Any, fields: Sequence[str]) -> pd.DataFrame:
    """Returns a row for each judgement with a rating, indexed by its pair's number, with the product's `fields`."""
    rows, numbers = [], []
    for number, pair in enumerate(book["query_doc_pairs"], start=1):
        texts = _product_fields(pair.get("document_fields"), fields)
        for judgement in pair.get("judgements") or ():
            if not (judgement.get("unrateable") or judgement.get("judge_later")):
                cells = pair["query_text"], pair["doc_id"], judgement.get("rating"), judgement.get("user_email")
                rows.append([*map(cell_text, cells), _origin(judgement, book), *texts])
                numbers.append(number)
    return pd.DataFrame(rows, numbers, ["query", "product_id", "grade", "rater", MADE_BY, *fields], dtype=object)


def book_scale(book: Any) -> dict[str, str]:
    """Maps each rating that the book allows to its label, if any. Older exports put this in `scorer`, or omit it."""
    holder = book if book.get("scale") else book.get("scorer") or {}
    labels = holder.get("scale_with_labels") or {}
    return {value: cell_text(labels.get(value)) for value in map(cell_text, holder.get("scale") or ())}


def _product_fields(document: Any, fields: Sequence[str]) -> list[str | None]:
    """If the document lacks a title or any other field, all are None, and the import takes them from the catalogue."""
    document = parse_json(document or "{}") if isinstance(document, str) else document
    values = {fold(name): value if isinstance(value, list) else [value] for name, value in (document or {}).items()}
    texts = {name: " ".join(map(cell_text, values[fold(name)])) for name in fields if fold(name) in values}
    is_complete = len(texts) == len(fields) and texts["title"].strip()
    return [texts[name] if is_complete else None for name in fields]


def _origin(judgement: Any, book: Any) -> str:
    if judgement.get("user_email"):
        return ""
    if "judge_name" in judgement:  # Quepid names only its AI judges.
        return f"the AI judge {judgement['judge_name']!r}"
    if MODEL_NOTE in str(judgement.get("explanation")):
        return OUR_MODEL
    # Quepid stores ratings from clicks as implicit judgements, which have no judge.
    return "clicks" if book.get("support_implicit_judgements") else ""
