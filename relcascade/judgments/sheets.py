"""The sheets of `relcascade export`, whose rows state what their ratings are for when they are imported."""

from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

import pandas as pd

from relcascade.errors import UserError
from relcascade.formats.sheets import COMPARISON, KEY, sheet_entry, write_entries
from relcascade.names import fold
from relcascade.scale import Scale

_KEYED = ("locale", "query", "product_id", "inclusion_probability")


class RatingPurpose(NamedTuple):
    """What ratings are for: `train`, `audit` or `override`. An audit also names the days that it sampled."""

    purpose: str
    audit_from: date | None = None
    audit_to: date | None = None


def is_sheet(folded_names: set[str]) -> bool:
    """Recognizes a sheet even if its key column was deleted, so that it can't be imported for another purpose."""
    return any(fold(name) in folded_names for name in (KEY, "inclusion_probability", "published_grade"))


def write_sheet(rows: Iterator[dict[str, Any]], purpose: RatingPurpose, scale: Scale, path: Path) -> None:
    entries = (sheet_entry(row, purpose._asdict() | {name: row.get(name) for name in _KEYED}) for row in rows)
    write_entries(entries, scale.names, path)


def unpack_keys(rows: pd.DataFrame, path: Path) -> tuple[pd.DataFrame, RatingPurpose]:
    """Replaces the key column with the fields that it encodes. Also returns the purpose that all rows must share."""
    purposes, cells = set(), []
    for number, text in rows[KEY].items():
        key = dict(parse_qsl(text))
        if key.get("purpose") == COMPARISON:
            raise UserError(
                f"{path} was drawn to settle a comparison. Run that `relcascade compare` with --audit {path}."
            )
        try:
            days = [] if key["purpose"] in ("train", "override") else [key["audit_from"], key["audit_to"]]
            purposes.add(RatingPurpose("audit" if days else key["purpose"], *map(date.fromisoformat, days)))
            chance = float(key["inclusion_probability"]) if days else None
            cells.append([key.get("locale", ""), key["query"], key["product_id"], chance])
        except (KeyError, ValueError) as error:
            raise UserError(f"Row {number} of {path} has no whole {KEY}. Restore it from the export.") from error
    if len(purposes) > 1:
        raise UserError(f"{path} mixes rows of several exports. Import each export's rows as a file of their own.")
    return rows.drop(columns=KEY).assign(**dict(zip(_KEYED, zip(*cells, strict=True), strict=True))), purposes.pop()
