"""Writing files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from relcascade.errors import UserError
from relcascade.exchange.results import Format, as_json, distinct_names, write_rows


def require_writable(path: Path, *suffixes: str) -> None:
    """To call before the work that fills the file."""
    if path.is_dir() or (suffixes and path.suffix.lower() not in suffixes):
        raise UserError(f"{path} must be a file{' whose name ends in ' * bool(suffixes)}{' or '.join(suffixes)}.")
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise UserError(f"The folder {path.parent} is missing or read-only. Create it, or choose another.")


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Gives a draft to write, so that the file appears whole or not at all."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def text_file(path: Path, encoding: str = "utf-8") -> Iterator[TextIO]:
    with whole_file(path) as draft, draft.open("w", encoding=encoding, newline="") as out:
        yield out


def save(frame: pd.DataFrame, path: Path) -> None:
    names = distinct_names([str(name) for name in frame.columns])
    if path.suffix.lower() == ".parquet":
        with whole_file(path) as draft:
            pq.write_table(pa.table([_array(column) for _, column in frame.items()], names), draft)
        return
    rows = zip(*(_values(column) for _, column in frame.items()), strict=True)
    with text_file(path) as out:
        if path.suffix.lower() == ".csv":
            write_rows(names, rows, Format.csv, out)
        else:
            out.writelines(as_json(dict(zip(names, row, strict=True))) + "\n" for row in rows)


def _values(column: pd.Series) -> list[object]:
    return [None if missing else value for value, missing in zip(column.tolist(), column.isna(), strict=True)]


def _array(column: pd.Series) -> pa.Array:
    """A JSON field may mix numbers and text, or be an empty object. Parquet then gets text."""
    try:
        array = pa.array(column)
        pq.write_table(pa.table([array], ["trial"]).slice(0, 0), pa.BufferOutputStream())
        return array
    except (pa.ArrowException, OverflowError):
        return pa.array([value if isinstance(value, str | None) else as_json(value) for value in _values(column)])
