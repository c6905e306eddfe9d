"""Pairs out to raters and back again, as CSV or as Label Studio tasks."""

from collections.abc import Iterator, Mapping
from datetime import date
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qs, urlencode
from xml.sax.saxutils import quoteattr

import pandas as pd

from relcascade.errors import UserError
from relcascade.exchange.cells import cell_text
from relcascade.exchange.output import text_file
from relcascade.exchange.results import Format, as_json, write_rows
from relcascade.names import fold
from relcascade.scale import Scale

# A spreadsheet makes numbers and dates of ids and queries. It leaves this column alone, so a row is known by it.
KEY = "relcascade_key"
_KEYED = ("locale", "query", "product_id", "inclusion_probability")


class Draw(NamedTuple):
    """What ratings are for. An audit's days are those from whose queries it was drawn at random."""

    purpose: str
    audit_from: date | None = None
    audit_to: date | None = None


def is_sheet(folded_names: set[str]) -> bool:
    """Even without its key: it must not pass for training labels, nor a review for an audit."""
    return any(fold(name) in folded_names for name in (KEY, "inclusion_probability", "published_grade"))


def _entry(row: Mapping[str, Any], draw: Draw) -> dict[str, Any]:
    keyed = draw._asdict() | {name: row.get(name) for name in _KEYED}
    key = urlencode({name: value for name, value in keyed.items() if value is not None})
    pair = {"query": row["query"], "title": row["product_text"], "grade": None, "rater": None}
    rest = {name: value for name, value in row.items() if name not in ("normalized_query", "product_text")}
    return pair | rest | {KEY: key}


def write_sheet(rows: Iterator[dict[str, Any]], draw: Draw, scale: Scale, path: Path) -> None:
    """A .json file gets Label Studio's tasks, with its labelling configuration beside it."""
    entries = (_entry(row, draw) for row in rows)
    if path.suffix.lower() == ".csv":
        first = next(entries)
        with text_file(path, "utf-8-sig") as out:  # Without the mark, Excel misreads UTF-8.
            write_rows(list(first), (list(entry.values()) for entry in chain([first], entries)), Format.csv, out)
        return
    with text_file(path) as out, text_file(path.with_suffix(".xml")) as configuration:
        for number, entry in enumerate(entries):
            data = {name: value for name, value in entry.items() if name not in ("grade", "rater")}
            out.write(("," if number else "[") + "\n" + as_json({"data": data}))
        out.write("\n]\n")
        choices = "".join(f"    <Choice value={quoteattr(name)}/>\n" for name in scale.names)
        configuration.write(
            '<View>\n  <Header value="$query"/>\n  <Text name="title" value="$title"/>\n'
            f'  <Choices name="grade" toName="title" choice="single" required="true">\n{choices}  </Choices>\n</View>\n'
        )


def read_tasks(tasks: Any) -> pd.DataFrame:
    """From Label Studio's JSON export: one row for each annotation, and a blank one for a task without any."""
    rows, numbers = [], []
    for number, task in enumerate(tasks, start=1):
        for annotation in [each for each in task.get("annotations", ()) if not each.get("was_cancelled")] or [{}]:
            chosen = [choice for part in annotation.get("result", ()) for choice in part["value"].get("choices", ())]
            rater = annotation.get("completed_by")
            rater = rater.get("email") or rater["id"] if isinstance(rater, dict) else rater
            rows.append([task["data"][KEY], task["data"]["title"], " and ".join(chosen), cell_text(rater)])
            numbers.append(number)
    return pd.DataFrame(rows, numbers, [KEY, "title", "grade", "rater"], dtype=object)


def unpack_keys(rows: pd.DataFrame, path: Path) -> tuple[pd.DataFrame, Draw]:
    """The rows with what their keys hold, and the draw that they all belong to."""
    draws, cells = set(), []
    for number, text in rows[KEY].items():
        key = {name: values[0] for name, values in parse_qs(text).items()}
        try:
            days = [date.fromisoformat(key[name]) for name in Draw._fields[1:] if key["purpose"] != "override"]
            draws.add(Draw("audit" if days else "override", *days))
            chance = float(key["inclusion_probability"]) if days else None
            cells.append([key.get("locale", ""), key["query"], key["product_id"], chance])
        except (KeyError, ValueError) as error:
            raise UserError(f"Row {number} of {path} has no whole {KEY}. Restore it from the export.") from error
    if len(draws) > 1:
        raise UserError(f"{path} mixes rows of several exports. Import each export's rows as a file of their own.")
    return rows.assign(**dict(zip(_KEYED, zip(*cells, strict=True), strict=True))), draws.pop()
