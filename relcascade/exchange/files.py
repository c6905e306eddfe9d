"""Tabular files as people save them, read as text so that `0123`, `NA` and `null` stay what they are."""

import codecs
import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from zipfile import BadZipFile

import charset_normalizer
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from relcascade.errors import UserError
from relcascade.exchange.cells import cell_text, column_of, text_of, unguarded
from relcascade.names import fold

MAX_BYTES = 2**30
_HEADER_SEARCH_ROWS = 20
_DAMAGE = (csv.Error, BadZipFile, pa.ArrowException)
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# An emoji that was cut in two leaves a JSON escape which no text can hold. Group 1 is an escape to keep.
_HALF_A_CHARACTER = re.compile(r"(?i)(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..")

Rows = Iterable[Sequence[object]]
NumberedRows = Iterator[tuple[int, Sequence[object]]]


def _require_readable(path: Path) -> None:
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_BYTES // 2**30} GiB. Split it into several files.")


def top_cells(path: Path, encoding: str | None) -> set[str]:
    """All that could be a column's name, folded. Nothing for a file that can't be read: reading it says why."""
    cells: set[str] = set()
    with suppress(UserError, *_DAMAGE):
        _require_readable(path)
        for _, rows in _readings(path, encoding):
            with suppress(csv.Error):
                cells.update(fold(cell_text(cell)) for row in islice(rows, _HEADER_SEARCH_ROWS) for cell in row)
    return cells


def read_table(path: Path, names: Sequence[str], fix: str, encoding: str | None = None) -> pd.DataFrame:
    """Every column, indexed by row number in the file. Parquet and JSON keep their types.

    The header is the first row that holds all the `names`, in any letter case and spacing. If none does, the error
    ends with `fix`.
    """
    _require_readable(path)
    try:
        header, rows = _find_header(_readings(path, encoding), list(dict.fromkeys(names)), path, fix)
        if path.suffix.lower() != ".parquet":
            return _below(header, rows, path)
        frame = pq.read_table(path).to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
        return frame.set_axis(frame.index + 1)
    except _DAMAGE as error:
        raise UserError(
            f"{path} can't be read as a {path.suffix} file: {error}. Save it again from a spreadsheet."
        ) from error


def read_columns(path: Path, names: Sequence[str], fix: str, encoding: str | None = None) -> pd.DataFrame:
    """The named columns of `read_table`, as trimmed text."""
    table = read_table(path, names, fix, encoding).dropna(how="all")
    return pd.DataFrame({name: text_of(column_of(table, name)) for name in names}, table.index, dtype=object)


class _AsWritten(float):
    """A JSON number that still spells itself as the file does: the ids 1.10 and 1.1 differ."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return self._text


def _readings(path: Path, encoding: str | None) -> Iterator[tuple[int, Rows]]:
    """Ways to see the file as rows of cells, each with the number of its first row."""
    match path.suffix.lower():
        case ".xlsx":
            for sheet in pd.read_excel(path, None, engine="openpyxl", header=None, dtype=str, na_filter=False).values():
                yield 1, (list(map(unguarded, row)) for row in sheet.to_numpy().tolist())
        case ".parquet":
            yield 0, [pq.read_schema(path).names]
        case ".jsonl" | ".ndjson":
            yield 0, _json_rows(read_text(path, encoding), path)
        case ".csv" | ".tsv" | ".txt":
            text = read_text(path, encoding)
            for separator in ",;\t|":
                yield 1, _csv_rows(text, separator)
        case _:
            raise UserError(f"{path} is not a .csv, .tsv, .xlsx, .jsonl or .parquet file. Save it as one.")


def read_text(path: Path, encoding: str | None) -> str:
    _require_readable(path)
    try:
        encodings = [codecs.lookup(encoding).name.removesuffix("-sig")] if encoding else _ENCODINGS
    except LookupError as error:
        raise UserError(f"There is no encoding '{encoding}'. Give a name such as latin-1 or shift_jis.") from error
    reading = charset_normalizer.from_path(path, cp_isolation=encodings, threshold=1 if encoding else 0.2).best()
    if reading is None:
        raise UserError(
            f"{path} is not {encoding or 'UTF-8, UTF-16 or Windows-1252'} text. "
            "Save it as UTF-8, or name its encoding with --encoding."
        )
    return str(reading)


def _csv_rows(text: str, separator: str) -> Iterator[list[str]]:
    csv.field_size_limit(MAX_BYTES)
    # Strict, or a quote that is never closed would swallow the rows after it.
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            if separator == "\t" and any("\t" in cell and "\n" in cell for cell in row):
                raise csv.Error  # A title that opens with a quote has swallowed the rows up to an inch mark.
            yield list(map(unguarded, row))
    except csv.Error as error:
        raise csv.Error(f"a quote is out of place at or before line {reader.line_num}") from error


def _json_rows(text: str, path: Path) -> Rows:
    records = []
    for number, line in enumerate(io.StringIO(text, newline=None), start=1):
        try:
            whole = _HALF_A_CHARACTER.sub(lambda escape: escape[1] or "\ufffd", line)
            records.append({**json.loads(whole if line.strip() else "{}", parse_float=_AsWritten)})
        except (ValueError, TypeError, RecursionError) as error:
            raise UserError(f"Line {number} of {path} is not a JSON object. Put one object on each line.") from error
    header = list(dict.fromkeys(key for record in records for key in record))
    return [header, *([record.get(key) for key in header] for record in records)]


def _find_header(
    readings: Iterable[tuple[int, Rows]], names: list[str], path: Path, fix: str
) -> tuple[list[str], NumberedRows]:
    closest: tuple[int, int, list[str]] = (0, 0, [])
    for first, reading in readings:
        rows = enumerate(reading, first)
        try:
            for _, row in islice(rows, _HEADER_SEARCH_ROWS):
                header = list(map(cell_text, row))
                folded = list(map(fold, header))
                found = sum(fold(name) in folded for name in names)
                closest = max(closest, (found, len(header), header), key=lambda candidate: candidate[:2])
                if found < len(names):
                    continue
                if repeated := [name for name in names if folded.count(fold(name)) > 1]:
                    raise UserError(f"{path} has several columns named {repeated[0]!r}. Rename or remove all but one.")
                return header, rows
        except csv.Error:  # Quotes make no sense under the wrong separator.
            continue
    missing = [name for name in names if fold(name) not in map(fold, closest[2])]
    has = ", ".join(closest[2])[:300] or "nothing"
    raise UserError(f"{path} has no column {', '.join(map(repr, missing))}. It has: {has}. {fix}")


def _below(header: list[str], rows: NumberedRows, path: Path) -> pd.DataFrame:
    """Leaves out empty rows, repeats of the header, and columns with neither a name nor a value."""
    kept = {}
    for number, row in rows:
        cells = list(map(cell_text, row))
        if any(cells[len(header) :]):
            raise UserError(
                f"Row {number} of {path} has more cells than the header. Quote any text that holds the separator."
            )
        if any(cells) and cells != header:
            kept[number] = [*row[: len(header)], *[""] * (len(header) - len(row))]
    frame = pd.DataFrame(list(kept.values()), index=list(kept), columns=header, dtype=object)
    return frame.loc[:, [bool(name) or any(text_of(column)) for name, column in frame.items()]]
