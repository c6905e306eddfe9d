"""Quepid's CSV files: a case has the column `rating`, and a book has a column for each judge."""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from relcascade.errors import UserError
from relcascade.exchange.cells import FORMULA, text_of
from relcascade.exchange.files import read_table
from relcascade.exchange.output import text_file
from relcascade.names import fold


def _write(rows: Iterator[dict[str, Any]], path: Path, judge: str) -> None:
    """Quepid keeps a formula from running with a leading space. An apostrophe would become part of its query."""

    def safe(text: str) -> str:
        return f" {text}" if FORMULA.match(text) else text

    with text_file(path) as out:
        writer = csv.writer(out, lineterminator="\n")
        writer.writerow(["query", "docid", judge])
        writer.writerows((safe(row["query"]), safe(row["product_id"]), row["grade"]) for row in rows)


def write_case(rows: Iterator[dict[str, Any]], path: Path) -> None:
    _write(rows, path, "rating")


def write_book(rows: Iterator[dict[str, Any]], path: Path) -> None:
    _write(rows, path, "relcascade")


def read_ratings(path: Path, encoding: str | None) -> pd.DataFrame:
    """One row for each cell of each judge, blank ones too."""
    table = read_table(path, ["query", "docid"], "Export it from Quepid again, as CSV.", encoding)
    cells = [(name, text_of(column)) for name, column in table.items()]
    pair = {fold(name): texts for name, texts in cells if fold(name) in ("query", "docid")}
    cells = [(name, texts) for name, texts in cells if fold(name) == "rating"] or cells
    judges = [
        pd.DataFrame(
            {"query": pair["query"], "product_id": pair["docid"], "grade": texts}, table.index, dtype=object
        ).assign(rater=None if fold(name) == "rating" else name)
        for name, texts in cells
        if fold(name) not in pair
    ]
    if not judges:
        raise UserError(f"{path} has no column of ratings after query and docid.")
    return pd.concat(judges).sort_index(kind="stable")
