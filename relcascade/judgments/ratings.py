"""Validating a file of human ratings, and converting it to rows of `human_labels`."""

import hashlib
import warnings
from dataclasses import replace
from datetime import datetime

import pandas as pd
import pyarrow as pa

from relcascade.config.settings import Settings
from relcascade.errors import UserError
from relcascade.formats.opensearch import LIST
from relcascade.formats.origin import human_ratings
from relcascade.formats.sheets import KEY, UPDATED_AT
from relcascade.judgments.layouts import RatingFile, read_cells
from relcascade.judgments.scales import our_ratings
from relcascade.judgments.sheets import RatingPurpose, unpack_keys
from relcascade.models.text import MAX_QUERY_CHARACTERS, clean_text, normalize_locale, normalize_query, query_rejections

_ROWS_SHOWN = 5
_QUERY_FAULTS = {"blank_query": "is blank", "query_too_long": f"is over {MAX_QUERY_CHARACTERS} characters"}
_SHEETS = {
    "train": "a sheet of training pairs, which are not random",
    "audit": "an audit of its own days",
    "override": "a review, whose pairs are not random",
}


def refuse_rows(file: RatingFile, bad: pd.Series, cells: pd.Series, fault: str) -> None:
    if bad.any():
        shown = "; ".join(f"row {row}: {value[:40]!r}" for row, value in cells[bad][:_ROWS_SHOWN].items())
        fix = "Correct or remove them. Nothing was imported."
        raise UserError(f"{file.path}: {fault} in {bad.sum():,} row(s) ({shown}). {fix}")


def read_ratings(file: RatingFile, settings: Settings, now: datetime) -> tuple[str, pd.DataFrame]:
    """Returns the import's id and a row for each rating. One bad row makes it refuse the whole file.

    If the file has no title for a pair, `text` has none either, and the import takes it from the catalogue.
    """
    cells = read_cells(file, settings)
    raw = human_ratings(cells.rows, file.path, file.reviewed)
    if raw.empty:
        raise UserError(f"{file.path} has no ratings. Fill in its grades, and import it again.")
    ratings = our_ratings(replace(cells, rows=raw), file, settings.scale)
    raw, purpose = _with_purpose(raw if file.locale is None else raw.assign(locale=file.locale), file, settings)

    def refuse(bad: pd.Series, column: str, fault: str) -> None:
        refuse_rows(file, bad, raw[column], f"'{cells.columns.get(column, column)}' {fault}")

    queries = pd.Series(normalize_query(pa.array(raw["query"])).to_pylist(), raw.index)
    grades = ratings.map({rating: settings.scale.grade(rating) for rating in ratings.unique()})
    for reason, applies in query_rejections(queries.str.len()).items():
        refuse(applies, "query", _QUERY_FAULTS[reason])
    refuse(raw["product_id"] == "", "product_id", "is blank")
    if "title" in raw:
        titles = clean_text(pa.array(raw["title"], pa.string())).to_numpy(zero_copy_only=False)
        refuse(raw["title"].notna() & (titles == ""), "title", "is blank")
    unknown = "has no --grade" if file.grades else f"is off the [scale] of the settings ({settings.scale.describe()})"
    refuse(grades.isna(), "grade", unknown)
    times = pd.Series(now, raw.index)
    if UPDATED_AT in raw:
        times = pd.to_datetime(raw[UPDATED_AT], format="ISO8601", utc=True, errors="coerce").fillna(now)
    if "labelled_at" in raw:
        times, *others = _possible_dates(raw["labelled_at"])
        refuse(times.isna(), "labelled_at", "is not a date such as 2026-12-01")
        for other in others:
            refuse(other != times, "labelled_at", "may have its day or its month first; write it as 2026-12-01")
    fields = [name for name in dict.fromkeys([*settings.template.fields, *settings.labels.slices]) if name in raw]
    texts = (zip(fields, row, strict=True) for row in raw[fields].to_numpy())
    rows = {
        "file": file.path.name,
        "row": raw.index,
        "locale": raw["locale"].map(normalize_locale) if "locale" in raw else "",
        "query": raw["query"],
        "normalized_query": queries,
        "product_id": raw["product_id"],
        "text": [{name: value for name, value in text if value is not None} for text in texts],
        "rating": ratings,
        "grade": grades.astype(int),
        "rater": [rater or None for rater in raw.get("rater", [None] * len(raw))],
        "labelled_at": times,
        **purpose._asdict(),
        "inclusion_probability": raw.get("inclusion_probability"),
        "imported_at": now,
    }
    return _import_id(raw.assign(grade=rows["grade"]), purpose, settings), pd.DataFrame(rows, raw.index)


def _import_id(raw: pd.DataFrame, purpose: RatingPurpose, settings: Settings) -> str:
    """This hash identifies stored imports, so its inputs must not change between versions."""
    hashes = pd.util.hash_pandas_object(raw.drop(columns=[UPDATED_AT, LIST], errors="ignore"), index=False)
    rest = str([*purpose, *settings.template.fields])
    return hashlib.sha256(hashes.sort_values().to_numpy().tobytes() + rest.encode()).hexdigest()[:16]


def _with_purpose(raw: pd.DataFrame, file: RatingFile, settings: Settings) -> tuple[pd.DataFrame, RatingPurpose]:
    """An exported sheet states its own purpose, so that a review's chosen pairs can't be imported as a random audit."""
    if KEY in raw:
        raw, stated = unpack_keys(raw, file.path)
        if file.purpose and file.purpose not in (stated, RatingPurpose(stated.purpose)):
            raise UserError(f"{file.path} is {_SHEETS[stated.purpose]}. Import it without --purpose, --from and --to.")
        # A sheet's title is the whole filled template. Training needs each field, so it takes them from the catalogue.
        needs_fields = stated.purpose == "train" and settings.template.product != "{title}"
        return raw.drop(columns=["title"] * needs_fields), stated
    purpose, first, last = given = file.purpose or RatingPurpose("train")
    has_right_days = (first and last and first <= last) if purpose == "audit" else not (first or last)
    if not has_right_days:
        raise UserError("--purpose audit goes with --from and --to: the first and last day that the audit sampled.")
    if purpose != "train" and settings.sources.results.columns.locale and "locale" not in raw:
        raise UserError(f"The results have locales and {file.path} has none. Give --column locale=NAME, or --locale.")
    return raw, given


def _possible_dates(texts: pd.Series) -> list[pd.Series]:
    """Parses the column in each date order that fits all of it. If none fits, the result has missing dates."""
    year_first = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
    if year_first.notna().any():
        return [year_first]
    with warnings.catch_warnings(action="ignore"):  # pandas warns when a date overrules `dayfirst`.
        parsed = [pd.to_datetime(texts, dayfirst=first, utc=True, errors="coerce") for first in (False, True)]
    return [dates for dates in parsed if dates.notna().all()] or [year_first]
