"""A cell as text, and text as a cell that a spreadsheet will not run."""

from __future__ import annotations

import math
import re
from typing import TYPE_CHECKING

from relcascade.names import fold

if TYPE_CHECKING:
    import pandas as pd

FORMULA = re.compile(r"'*(?![+-]?[\d.,]+([eE][+-]?\d+|%)?$)[=+\-@\t\r]")


def guarded(text: str) -> str:
    """With a leading apostrophe if it looks like a formula, or like a guarded one."""
    return "'" + text if FORMULA.match(text) else text


def unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and FORMULA.match(text) else text


def cell_text(value: object) -> str:
    """A column of ids with a gap in it is often stored as floats."""
    if type(value) is float:
        value = None if math.isnan(value) else int(value) if value.is_integer() else value
    if isinstance(value, bytes):  # Hive and Impala may write text without saying so.
        value = value.decode(errors="replace")
    return "" if value is None else str(value).strip()


def text_of(column: pd.Series) -> list[str]:
    return ["" if missing else cell_text(value) for value, missing in zip(column.tolist(), column.isna(), strict=True)]


def column_of(frame: pd.DataFrame, name: str) -> pd.Series | None:
    """In any letter case and spacing. None unless exactly one matches."""
    places = [place for place, column in enumerate(frame.columns) if fold(str(column)) == fold(str(name))]
    return frame.iloc[:, places[0]] if len(places) == 1 else None
