"""A file of human ratings, checked and shaped for `human_labels`."""

import hashlib
import warnings
from datetime import datetime
from pathlib import Path

import pandas as pd
import pyarrow as pa

from relcascade.config import Settings
from relcascade.errors import UserError
from relcascade.exchange.files import read_columns
from relcascade.models.text import MAX_QUERY_CHARACTERS, normalize_query, tidy

_ROWS_SHOWN = 5


def read_ratings(path: Path, settings: Settings, encoding: str | None, now: datetime) -> tuple[str, pd.DataFrame]:
    """A hash of the ratings, and one row for each. Any bad row refuses the whole file."""
    columns = settings.labels.columns.model_dump(exclude_none=True)
    fields = {
        name: columns["title"] if name == "title" else name
        for name in (*settings.template.fields, *settings.labels.slices)
    }
    fix = "Name its columns in [labels.columns] of the settings."
    cells = read_columns(path, [*columns.values(), *fields.values()], fix, encoding or settings.labels.encoding)
    if cells.empty:
        raise UserError(f"{path} has a header and no ratings.")
    raw = pd.DataFrame({ours: cells[theirs] for ours, theirs in columns.items()})
    queries = pd.Series(normalize_query(pa.array(raw["query"])).to_pylist(), raw.index)
    grades = raw["grade"].map({rating: settings.scale.grade(rating) for rating in raw["grade"].unique()})

    def refuse(bad: pd.Series, column: str, fault: str) -> None:
        if bad.any():
            shown = "; ".join(f"row {row}: {value[:40]!r}" for row, value in raw[column][bad][:_ROWS_SHOWN].items())
            raise UserError(
                f"{path}: '{columns[column]}' {fault} in {bad.sum():,} row(s) ({shown}). "
                "Mend or remove them. Nothing was imported."
            )

    refuse(queries == "", "query", "is blank")
    refuse(queries.str.len() > MAX_QUERY_CHARACTERS, "query", f"is over {MAX_QUERY_CHARACTERS} characters")
    refuse(raw["product_id"] == "", "product_id", "is blank")
    refuse(pd.Series(tidy(pa.array(raw["title"])).to_pylist(), raw.index) == "", "title", "is blank")
    refuse(grades.isna(), "grade", f"is off the [scale] of the settings ({settings.scale.describe()})")
    times = pd.Series(now, raw.index)
    if "labelled_at" in raw:
        times, *others = _readings_as_dates(raw["labelled_at"])
        refuse(times.isna(), "labelled_at", "is not a date such as 2026-12-01")
        for other in others:
            refuse(other != times, "labelled_at", "may have its day or its month first; write it as 2026-12-01")
    ratings = pd.DataFrame(
        {
            "row": raw.index,
            "locale": raw.get("locale", ""),
            "query": raw["query"],
            "normalized_query": queries,
            "product_id": raw["product_id"],
            "text": [dict(zip(fields, row, strict=True)) for row in cells[list(fields.values())].to_numpy()],
            "rating": raw["grade"],
            "grade": grades.astype(int),
            "rater": raw.get("rater"),
            "labelled_at": times,
            "purpose": "train",
            "imported_at": now,
        }
    )
    content = cells.assign(**{columns["grade"]: grades.astype(int)})
    hashes = pd.util.hash_pandas_object(content, index=False).sort_values().to_numpy()
    return hashlib.sha256(hashes.tobytes()).hexdigest()[:16], ratings


def _readings_as_dates(texts: pd.Series) -> list[pd.Series]:
    """Each spelling that fits the whole column. If none does, the year-first one, with its gaps."""
    year_first = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
    if year_first.notna().any():
        return [year_first]
    with warnings.catch_warnings(action="ignore"):  # pandas warns when a date overrules `dayfirst`.
        readings = [pd.to_datetime(texts, dayfirst=first, utc=True, errors="coerce") for first in (False, True)]
    return [reading for reading in readings if reading.notna().all()] or [year_first]
