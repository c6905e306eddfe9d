"""Rating sheets: writing pairs for raters as CSV or Label Studio tasks, and reading their grades back."""

from collections.abc import Iterator, Mapping
from datetime import date
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlencode
from xml.sax.saxutils import quoteattr

import pandas as pd

from relcascade.errors import UserError
from relcascade.formats.reading import cell_text
from relcascade.formats.rows import Format, as_json, json_array, write_rows
from relcascade.formats.writing import text_file
from relcascade.names import fold
from relcascade.scale import Scale

# Spreadsheets turn some ids and queries into numbers or dates. This URL-encoded column survives, and identifies a row.
KEY = "relcascade_key"
_KEYED = ("locale", "query", "product_id", "inclusion_probability")
# This column holds the time of a Label Studio annotation, so that a rater's latest rating of a pair can win.
UPDATED_AT = "relcascade_updated_at"


class RatingPurpose(NamedTuple):
    """What ratings are for: `train`, `audit` or `override`. An audit also names the days that it sampled."""

    purpose: str
    audit_from: date | None = None
    audit_to: date | None = None


def is_sheet(folded_names: set[str]) -> bool:
    """Recognizes a sheet even if its key column was deleted, so that it can't be imported for another purpose."""
    return any(fold(name) in folded_names for name in (KEY, "inclusion_probability", "published_grade"))


def _entry(row: Mapping[str, Any], purpose: RatingPurpose) -> dict[str, Any]:
    keyed = purpose._asdict() | {name: row.get(name) for name in _KEYED}
    key = urlencode({name: value for name, value in keyed.items() if value is not None})
    pair = {"query": row["query"], "title": row["product_text"], "grade": None, "rater": None}
    rest = {name: value for name, value in row.items() if name not in ("normalized_query", "product_text")}
    return pair | rest | {KEY: key}


def write_sheet(rows: Iterator[dict[str, Any]], purpose: RatingPurpose, scale: Scale, path: Path) -> None:
    """Writes CSV, or for a .json path, Label Studio tasks with their labelling configuration in an .xml file."""
    entries = (_entry(row, purpose) for row in rows)
    if path.suffix.lower() == ".csv":
        first = next(entries)
        with text_file(path, "utf-8-sig") as out:  # Without a byte order mark, Excel misreads UTF-8.
            write_rows(list(first), (list(entry.values()) for entry in chain([first], entries)), Format.csv, out)
        return
    with text_file(path) as out, text_file(path.with_suffix(".xml")) as configuration:
        tasks = ({name: value for name, value in entry.items() if name not in ("grade", "rater")} for entry in entries)
        out.writelines(json_array(as_json({"data": task}) for task in tasks))
        choices = "".join(f"    <Choice value={quoteattr(name)}/>\n" for name in scale.names)
        configuration.write(
            '<View>\n  <Header value="$query"/>\n  <Text name="title" value="$title"/>\n'
            f'  <Choices name="grade" toName="title" choice="single" required="true">\n{choices}  </Choices>\n</View>\n'
        )


def read_tasks(tasks: Any) -> pd.DataFrame:
    """Reads Label Studio's JSON export. Each annotation gives a row, and a task without any gives a blank grade."""
    rows, numbers = [], []
    for number, task in enumerate(tasks, start=1):
        for annotation in [each for each in task.get("annotations", ()) if not each.get("was_cancelled")] or [{}]:
            chosen = [choice for part in annotation.get("result", ()) for choice in part["value"].get("choices", ())]
            rater = annotation.get("completed_by")
            rater = rater.get("email") or rater["id"] if isinstance(rater, dict) else rater
            time = annotation.get("updated_at") or annotation.get("created_at")
            rows.append([task["data"][KEY], task["data"]["title"], " and ".join(chosen), cell_text(rater), time])
            numbers.append(number)
    return pd.DataFrame(rows, numbers, [KEY, "title", "grade", "rater", UPDATED_AT], dtype=object)


def unpack_keys(rows: pd.DataFrame, path: Path) -> tuple[pd.DataFrame, RatingPurpose]:
    """Replaces the key column with the fields that it encodes. Also returns the purpose that all rows must share."""
    purposes, cells = set(), []
    for number, text in rows[KEY].items():
        key = dict(parse_qsl(text))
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
