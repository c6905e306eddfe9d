"""Saving a frame as a file."""

import os
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from relcascade.errors import UserError
from relcascade.exchange.results import Format, as_json, distinct_names, write_rows

_SUFFIXES = (".csv", ".jsonl", ".ndjson", ".parquet")


def require_writable(path: Path) -> None:
    """To call before the work that fills the file."""
    if path.suffix.lower() not in _SUFFIXES or path.is_dir():
        raise UserError(f"{path} must be a file whose name ends in .csv, .jsonl or .parquet.")
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise UserError(f"The folder {path.parent} is missing or read-only. Create it, or choose another.")


def save(frame: pd.DataFrame, path: Path) -> None:
    """The file appears whole or not at all."""
    names = distinct_names([str(name) for name in frame.columns])
    draft = path.with_name(f".{path.name}.part")
    try:
        if path.suffix.lower() == ".parquet":
            pq.write_table(pa.table([_array(column) for _, column in frame.items()], names), draft)
        else:
            rows = zip(*(_values(column) for _, column in frame.items()), strict=True)
            with draft.open("w", encoding="utf-8", newline="") as out:
                if path.suffix.lower() == ".csv":
                    write_rows(names, rows, Format.csv, out)
                else:
                    out.writelines(as_json(dict(zip(names, row, strict=True))) + "\n" for row in rows)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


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
