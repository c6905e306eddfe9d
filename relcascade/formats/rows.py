"""Writing rows as a text table, CSV or JSON. Text in CSV is escaped, so that a spreadsheet will not run it."""

import csv
import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from enum import StrEnum
from typing import Any, TextIO

from relcascade.terminal import table

# Text that a spreadsheet would run, or that is already escaped with apostrophes. A signed number is not a formula.
FORMULA = re.compile(r"'*(?![+-]?[\d.,]+([eE][+-]?\d+|%)?$)[=+\-@\t\r]")


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


def write_rows(names: Sequence[str], rows: Iterable[Sequence[Any]], format: Format, out: TextIO) -> None:
    """CSV and JSON are written row by row. A table holds all its rows in memory, to align the columns."""
    match format:
        case Format.table:
            print(table(names, (list(map(_for_terminal, row)) for row in rows)), file=out)
        case Format.csv:
            writer = csv.writer(out, lineterminator="\n")
            writer.writerow(map(_for_spreadsheet, names))
            writer.writerows(map(_for_spreadsheet, row) for row in rows)
        case Format.json:
            names = distinct_names(names)
            out.writelines(json_array(as_json(dict(zip(names, row, strict=True))) for row in rows))


def json_array(elements: Iterable[str]) -> Iterator[str]:
    """Streams already encoded `elements` as a JSON array, one on each line."""
    yield "["
    yield from (f"{',' if number else ''}\n{element}" for number, element in enumerate(elements))
    yield "\n]\n"


def distinct_names(names: Sequence[str]) -> list[str]:
    """Numbers repeated column names. A join or a file may have them, but JSON objects and Parquet may not."""
    return [f"{name}_{n}" if name in names[: n - 1] else name for n, name in enumerate(names, start=1)]


def _plain(value: Any) -> Any:
    """Converts the values that JSON has no type for: structs, bytes, decimals, NaN and infinity."""
    if hasattr(value, "asDict"):
        value = value.asDict()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, bytes | bytearray):
        return value.hex()
    if isinstance(value, Decimal):
        return int(value) if value == int(value) else float(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value


def as_json(value: Any) -> str:
    return json.dumps(_plain(value), ensure_ascii=False, default=str)


def _for_spreadsheet(value: Any) -> Any:
    if isinstance(value, list | tuple | dict):
        return as_json(value)
    return f"'{value}" if isinstance(value, str) and FORMULA.match(value) else value


def _for_terminal(value: Any) -> str:
    if isinstance(value, list):
        return "[" + ", ".join(map(_for_terminal, value)) + "]"
    if isinstance(value, float):
        return str(round(value, 6))
    return "NULL" if value is None else as_json(value) if isinstance(value, tuple | dict) else str(value)
