"""Rating sheets as files: CSV or Label Studio tasks, in which raters fill in a grade for each pair."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import urlencode
from xml.sax.saxutils import quoteattr

import pandas as pd

from relcascade.errors import UserError
from relcascade.formats.ranked import Given, Source
from relcascade.formats.reading import cell_text, parse_json, read_columns, read_text, text_of
from relcascade.formats.rows import Format, as_json, json_array, write_rows
from relcascade.formats.writing import text_file

# Spreadsheets turn some ids and queries into numbers or dates. This URL-encoded column survives, and identifies a row.
KEY = "relcascade_key"
# This column holds the time of a Label Studio annotation, so that a rater's latest rating of a pair can win.
UPDATED_AT = "relcascade_updated_at"
# The purpose of a sheet that goes back to `compare`, and is never imported.
COMPARISON = "comparison"


def sheet_entry(row: Mapping[str, Any], keyed: Mapping[str, Any]) -> dict[str, Any]:
    """A sheet's row for a pair. Its key encodes the fields `keyed`."""
    key = urlencode({name: value for name, value in keyed.items() if value is not None})
    pair = {"query": row["query"], "title": row["product_text"], "grade": None, "rater": None}
    rest = {name: value for name, value in row.items() if name not in ("normalized_query", "product_text")}
    return pair | rest | {KEY: key}


def write_entries(entries: Iterator[dict[str, Any]], grade_names: Sequence[str], path: Path) -> None:
    """Writes CSV, or for a .json path, Label Studio tasks with their labelling configuration in an .xml file."""
    if path.suffix.lower() == ".csv":
        first = next(entries)
        with text_file(path, "utf-8-sig") as out:  # Without a byte order mark, Excel misreads UTF-8.
            write_rows(list(first), (list(entry.values()) for entry in chain([first], entries)), Format.csv, out)
        return
    with text_file(path) as out, text_file(path.with_suffix(".xml")) as configuration:
        tasks = ({name: value for name, value in entry.items() if name not in ("grade", "rater")} for entry in entries)
        out.writelines(json_array(as_json({"data": task}) for task in tasks))
        choices = "".join(f"    <Choice value={quoteattr(name)}/>\n" for name in grade_names)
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


def read_sheet(given: Given, encoding: str | None) -> Source:
    """Returns the `KEY`, `grade` and `rater` of each rating, with a rater's latest rating of a pair last."""
    names = [KEY, "grade", "rater"]
    if isinstance(given, pd.DataFrame):
        return Source("`audit`", pd.DataFrame({name: text_of(given, name) for name in names}, given.index))
    if (path := Path(given)).suffix.lower() != ".json":
        return Source(str(path), read_columns(path, names, "Restore that column from the blank sheet.", encoding))
    try:
        tasks = read_tasks(parse_json(read_text(path, encoding)))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise UserError(f"{path} does not hold relcascade's tasks. Export them from Label Studio as JSON.") from error
    return Source(str(path), tasks.sort_values(UPDATED_AT, kind="stable")[names])
