"""Writing output files atomically, and saving a pandas frame as CSV, JSON Lines or Parquet."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from relcascade.errors import UserError
from relcascade.folders import atomic_write
from relcascade.formats.reading import values_of
from relcascade.formats.rows import Format, as_json, distinct_names, write_rows


def require_writable(path: Path, *suffixes: str) -> None:
    """Call this before the work that fills the file, so that a bad path fails early."""
    if path.is_dir() or (suffixes and path.suffix.lower() not in suffixes):
        ending = f" whose name ends in {' or '.join(suffixes)}" if suffixes else ""
        raise UserError(f"{path} must be a file{ending}.")
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise UserError(f"The folder {path.parent} is missing or read-only. Create it, or choose another.")


@contextmanager
def text_file(path: Path, encoding: str = "utf-8") -> Iterator[TextIO]:
    with atomic_write(path) as draft, draft.open("w", encoding=encoding, newline="") as out:
        yield out


def save(frame: pd.DataFrame, path: Path) -> None:
    names = distinct_names([str(name) for name in frame.columns])
    if path.suffix.lower() == ".parquet":
        with atomic_write(path) as draft:
            pq.write_table(pa.table([_array(column) for _, column in frame.items()], names), draft)
        return
    rows = zip(*(values_of(column) for _, column in frame.items()), strict=True)
    with text_file(path) as out:
        if path.suffix.lower() == ".csv":
            write_rows(names, rows, Format.csv, out)
        else:
            out.writelines(as_json(dict(zip(names, row, strict=True))) + "\n" for row in rows)


def _array(column: pd.Series) -> pa.Array:
    """Falls back to text for what Parquet can't store, such as an empty object or a mix of numbers and text."""
    try:
        array = pa.array(column)
        pq.write_table(pa.table([array], ["trial"]).slice(0, 0), pa.BufferOutputStream())
        return array
    except (pa.ArrowException, OverflowError):
        return pa.array([value if isinstance(value, str | None) else as_json(value) for value in values_of(column)])
