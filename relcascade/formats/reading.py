"""Reading CSV, xlsx, JSON Lines and Parquet files. Cells are read as text, so `0123`, `NA` and `null` survive."""

import codecs
import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, TypeVar
from zipfile import BadZipFile

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from relcascade.errors import UserError
from relcascade.formats.rows import FORMULA
from relcascade.names import fold

MAX_BYTES = 2**30
SEPARATORS = ",;\t|"
_HEADER_SEARCH_ROWS = 20
_DAMAGED_FILE = (csv.Error, BadZipFile, KeyError, pa.ArrowException)  # openpyxl raises KeyError for other zip files.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# An emoji that was cut in two leaves a lone surrogate, which UTF-8 can't encode. Group 1 matches valid JSON escapes.
_LONE_SURROGATE = re.compile(r"(?i)(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..")

Rows = Iterator[Sequence[object]]
Key = TypeVar("Key")


def cell_text(value: object) -> str:
    """Returns trimmed text, and "" for a missing value. 123.0 becomes "123", since ids with gaps are often floats."""
    if type(value) is float:
        value = None if pd.isna(value) else int(value) if value.is_integer() else value
    if isinstance(value, bytes):  # Hive and Impala may store text as plain bytes.
        value = value.decode(errors="replace")
    return "" if value is None else str(value).strip()


def values_of(column: pd.Series) -> list[object]:
    """Returns Python values, with None for every kind of missing value."""
    values = (value.tolist() if isinstance(value, np.ndarray) else value for value in column.tolist())
    return [None if missing else value for value, missing in zip(values, column.isna(), strict=True)]


def column_of(frame: pd.DataFrame, name: str) -> pd.Series:
    """Finds a column in any letter case and spacing."""
    places = [place for place, column in enumerate(frame.columns) if fold(str(column)) == fold(str(name))]
    if len(places) != 1:
        raise UserError(
            f"The rows need exactly one column '{name}'. They have: {', '.join(map(str, frame.columns))}. "
            "Rename a column. `Cascade.label` also takes other names, in `query=` and `title=`."
        )
    return frame.iloc[:, places[0]]


def text_of(frame: pd.DataFrame, name: str) -> list[str]:
    return list(map(cell_text, values_of(column_of(frame, name))))


def _require_readable(path: Path) -> None:
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_BYTES // 2**30} GiB. Split it into several files.")


def _top_rows(rows: Rows) -> Iterator[list[str]]:
    with suppress(csv.Error):  # Under the wrong separator, quotes look misplaced.
        yield from (list(map(cell_text, row)) for row in islice(rows, _HEADER_SEARCH_ROWS))


def possible_columns(path: Path, encoding: str | None) -> set[str]:
    """Folds every cell that could be in the header. An unreadable file gives none, and `read_table` says why."""
    with suppress(UserError, *_DAMAGED_FILE):
        return {fold(cell) for _, rows in _tables(path, encoding) for row in _top_rows(rows) for cell in row}
    return set()


def best_header(
    tables: Iterable[tuple[Key, Rows]], names: Sequence[str], file: str | Path
) -> tuple[Key | None, list[list[str]]]:
    """Finds the row with the most `names` near the top of any of the `tables`, which are ways to parse one file.

    Returns that table's key and its rows down to the header. If the header has every name, no later row is consumed.
    """
    wanted, best_score = set(map(fold, names)), (0, 0)
    best: tuple[Key | None, list[list[str]]] = None, [[]]
    candidates = ((key, top) for key, rows in tables for top in accumulate([row] for row in _top_rows(rows)))
    for key, top in candidates:
        if (score := (len(wanted.intersection(map(fold, top[-1]))), len(top[-1]))) > best_score:
            best_score, best = score, (key, top)
        if score[0] == len(wanted):
            break
    header = list(map(fold, best[1][-1]))
    if repeated := [name for name in names if header.count(fold(name)) > 1]:
        raise UserError(f"{file} has several columns named {repeated[0]!r}. Rename or remove all but one.")
    return best


def read_table(path: Path, names: Sequence[str], fix: str, encoding: str | None = None) -> pd.DataFrame:
    """Returns every column, indexed by row number in the file. Parquet and JSON values retain their types.

    The header is the first row that has all the `names`, in any case and spacing. Without one, the error adds `fix`.
    """
    try:
        tables = list(_tables(path, encoding))
        chosen, top = best_header(enumerate(rows for _, rows in tables), names, path)
        if missing := [name for name in names if fold(name) not in map(fold, top[-1])]:
            has = ", ".join(top[-1])[:300] or "nothing"
            raise UserError(f"{path} has no column {', '.join(map(repr, missing))}. It has: {has}. {fix}")
        if path.suffix.lower() == ".parquet":
            frame = pq.read_table(path).to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
            return frame.set_axis(frame.index + 1)
        first_number, rows = tables[chosen or 0]
        return _to_frame(top[-1], enumerate(rows, first_number + len(top)), path)
    except _DAMAGED_FILE as error:
        raise UserError(f"{path} can't be read as a {path.suffix} file: {error}. Save it again.") from error


def read_columns(path: Path, names: Sequence[str], fix: str, encoding: str | None = None) -> pd.DataFrame:
    """Returns only the named columns of `read_table`, as trimmed text."""
    table = read_table(path, names, fix, encoding).dropna(how="all")
    for name in names:
        if path.suffix.lower() == ".xlsx" and (errors := column_of(table, name).isna()).any():
            raise UserError(
                f"Row {errors.idxmax()} of {path} has an error, such as #N/A, in the column {name!r}. "
                "Correct the formula, or type the value."
            )
    return pd.DataFrame({name: text_of(table, name) for name in names}, table.index, dtype=object)


def _tables(path: Path, encoding: str | None) -> Iterator[tuple[int, Rows]]:
    """Yields the rows of each sheet, or the rows under each possible separator, with the number of the first row."""
    _require_readable(path)
    match path.suffix.lower():
        case ".xlsx":
            for sheet in pd.read_excel(path, None, engine="openpyxl", header=None, dtype=str, na_filter=False).values():
                # pandas reads an error cell, such as #N/A, as NaN, and an empty cell as "".
                yield 1, iter(sheet.map(_unescape_formula, na_action="ignore").to_numpy().tolist())
        case ".parquet":
            yield 0, iter([pq.read_schema(path).names])
        case ".jsonl" | ".ndjson":
            yield 0, _json_rows(read_text(path, encoding), path)
        case ".csv" | ".tsv" | ".txt":
            text = read_text(path, encoding)
            yield from ((1, _csv_rows(text, separator)) for separator in SEPARATORS)
        case _:
            raise UserError(f"{path} is not a .csv, .tsv, .xlsx, .jsonl or .parquet file. Save it as one.")


def _unescape_formula(text: str) -> str:
    return text[1:] if text.startswith("'") and FORMULA.match(text) else text


def read_text(path: Path, encoding: str | None) -> str:
    _require_readable(path)
    try:
        encodings = [codecs.lookup(encoding).name.removesuffix("-sig")] if encoding else _ENCODINGS
    except LookupError as error:
        raise UserError(f"There is no encoding '{encoding}'. Give a name such as latin-1 or shift_jis.") from error
    content = path.read_bytes()
    if not encoding and b"\0" not in content:  # Detection may take a little Chinese in valid UTF-8 for Windows-1252.
        with suppress(UnicodeDecodeError):
            return content.decode("utf-8-sig")
    reading = charset_normalizer.from_bytes(content, cp_isolation=encodings, threshold=1 if encoding else 0.2).best()
    if reading is None:
        raise UserError(
            f"{path} is not {encoding or 'UTF-8, UTF-16 or Windows-1252'} text. "
            "Save it as UTF-8, or name its encoding with --encoding."
        )
    return str(reading)


def _csv_rows(text: str, separator: str) -> Iterator[list[str]]:
    csv.field_size_limit(MAX_BYTES)
    # Without `strict`, a quote that is never closed would turn all later rows into one cell.
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            if separator == "\t" and any("\t" in cell and "\n" in cell for cell in row):
                raise csv.Error  # A title began with a quote, and an inch mark in a later row closed it.
            yield list(map(_unescape_formula, row))
    except csv.Error as error:
        raise csv.Error(f"a quote is out of place at or before line {reader.line_num}") from error


def parse_json(text: str, parse_float: Callable[[str], object] = str) -> Any:
    """By default, decimals stay text, because the ids 1.10 and 1.1 differ. Half an emoji becomes U+FFFD."""
    return json.loads(_LONE_SURROGATE.sub(lambda escape: escape[1] or "\ufffd", text), parse_float=parse_float)


class _AsWritten(float):
    """A JSON number that prints as the file spelled it, so that it can serve as an id or as a number."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return self._text


def _json_rows(text: str, path: Path) -> Rows:
    records = []
    for number, line in enumerate(io.StringIO(text, newline=None), start=1):
        try:
            records.append({**parse_json(line.strip() or "{}", _AsWritten)})
        except (ValueError, TypeError, RecursionError) as error:
            raise UserError(f"Line {number} of {path} is not a JSON object. Put one object on each line.") from error
    header = list(dict.fromkeys(key for record in records for key in record))
    return iter([header, *([record.get(key) for key in header] for record in records)])


def _to_frame(header: list[str], rows: Iterable[tuple[int, Sequence[object]]], path: Path) -> pd.DataFrame:
    """Leaves out empty rows, repeats of the header, and columns with neither a name nor a value."""
    data = {}
    for number, row in rows:
        cells = list(map(cell_text, row))
        if any(cells[len(header) :]):
            raise UserError(
                f"Row {number} of {path} has more cells than the header. Quote any text that holds the separator."
            )
        if any(cells) and cells != header:
            data[number] = [*row[: len(header)], *[""] * (len(header) - len(row))]
    frame = pd.DataFrame(list(data.values()), index=list(data), columns=header, dtype=object)
    return frame.loc[:, [bool(name) or any(map(cell_text, column)) for name, column in frame.items()]]
