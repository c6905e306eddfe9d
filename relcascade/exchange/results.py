"""Query results as a table for people, or as CSV or JSON for programs."""

import csv
import json
import math
from collections.abc import Iterable, Sequence
from decimal import Decimal
from enum import StrEnum
from typing import Any, TextIO

from relcascade.exchange.cells import guarded
from relcascade.terminal import table


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


def write_rows(names: Sequence[str], rows: Iterable[Sequence[Any]], format: Format, out: TextIO) -> None:
    """CSV and JSON stream; a table is held in memory."""
    match format:
        case Format.table:
            print(table(names, (list(map(_for_terminal, row)) for row in rows)), file=out)
        case Format.csv:
            writer = csv.writer(out, lineterminator="\n")
            writer.writerow(map(_for_spreadsheet, names))
            writer.writerows(map(_for_spreadsheet, row) for row in rows)
        case Format.json:
            names = distinct_names(names)
            out.write("[")
            for number, row in enumerate(rows):
                out.write(("," if number else "") + "\n" + as_json(dict(zip(names, row, strict=True))))
            out.write("\n]\n")


def distinct_names(names: Sequence[str]) -> list[str]:
    """A join or a file may give two columns one name, which a JSON object or Parquet can't hold."""
    return [f"{name}_{n}" if name in names[: n - 1] else name for n, name in enumerate(names, start=1)]


def _plain(value: Any) -> Any:
    """JSON has no NaN, bytes or struct."""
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
    return guarded(value) if isinstance(value, str) else value


def _for_terminal(value: Any) -> str:
    if isinstance(value, list):
        return "[" + ", ".join(map(_for_terminal, value)) + "]"
    if isinstance(value, float):
        return str(round(value, 6))
    return "NULL" if value is None else as_json(value) if isinstance(value, tuple | dict) else str(value)
