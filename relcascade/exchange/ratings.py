"""A file of human ratings, checked and shaped for `human_labels`."""

import hashlib
import warnings
from datetime import datetime

import pandas as pd
import pyarrow as pa

from relcascade.config.settings import Settings
from relcascade.errors import UserError
from relcascade.exchange.layouts import RatingFile, read_cells
from relcascade.exchange.sheets import KEY, Draw, unpack_keys
from relcascade.models.text import MAX_QUERY_CHARACTERS, normalize_query, tidy
from relcascade.names import fold

_ROWS_SHOWN = 5


def refuse(file: RatingFile, bad: pd.Series, cells: pd.Series, fault: str) -> None:
    if bad.any():
        shown = "; ".join(f"row {row}: {value[:40]!r}" for row, value in cells[bad][:_ROWS_SHOWN].items())
        raise UserError(
            f"{file.path}: {fault} in {bad.sum():,} row(s) ({shown}). Mend or remove them. Nothing was imported."
        )


def read_ratings(file: RatingFile, settings: Settings, now: datetime) -> tuple[str, pd.DataFrame]:
    """A hash of the ratings, and one row for each. Any bad row refuses the whole file.

    Where the file has no titles, `text` has none yet.
    """
    raw, names = read_cells(file, settings)
    if raw.empty:
        raise UserError(f"{file.path} has no ratings.")
    raw, draw = _with_draw(raw if file.locale is None else raw.assign(locale=file.locale), file, settings)

    def require(good: pd.Series, column: str, fault: str) -> None:
        refuse(file, ~good, raw[column], f"'{names.get(column, column)}' {fault}")

    queries = pd.Series(normalize_query(pa.array(raw["query"])).to_pylist(), raw.index)
    ratings = raw["grade"].map({rating: _mapped(rating, file) for rating in raw["grade"].unique()})
    grades = ratings.map({rating: settings.scale.grade(rating) for rating in ratings.unique()})
    require(queries != "", "query", "is blank")
    require(queries.str.len() <= MAX_QUERY_CHARACTERS, "query", f"is over {MAX_QUERY_CHARACTERS} characters")
    require(raw["product_id"] != "", "product_id", "is blank")
    if "title" in raw:
        require(pd.Series(tidy(pa.array(raw["title"])).to_pylist(), raw.index) != "", "title", "is blank")
    unknown = "has no --grade" if file.grades else f"is off the [scale] of the settings ({settings.scale.describe()})"
    require(grades.notna(), "grade", unknown)
    times = pd.Series(now, raw.index)
    if "labelled_at" in raw:
        times, *others = _readings_as_dates(raw["labelled_at"])
        require(times.notna(), "labelled_at", "is not a date such as 2026-12-01")
        for other in others:
            require(other == times, "labelled_at", "may have its day or its month first; write it as 2026-12-01")
    fields = [name for name in dict.fromkeys([*settings.template.fields, *settings.labels.slices]) if name in raw]
    rows = {
        "file": file.path.name,
        "row": raw.index,
        "locale": raw.get("locale", ""),
        "query": raw["query"],
        "normalized_query": queries,
        "product_id": raw["product_id"],
        "text": [dict(zip(fields, row, strict=True)) for row in raw[fields].to_numpy()],
        "rating": ratings,
        "grade": grades.astype(int),
        "rater": [rater or None for rater in raw.get("rater", [None] * len(raw))],
        "labelled_at": times,
        **draw._asdict(),
        "inclusion_probability": raw.get("inclusion_probability"),
        "imported_at": now,
    }
    hashes = pd.util.hash_pandas_object(raw.assign(grade=grades.astype(int)), index=False).sort_values().to_numpy()
    digest = hashlib.sha256(hashes.tobytes() + str([*draw, *settings.template.fields]).encode())
    return digest.hexdigest()[:16], pd.DataFrame(rows, raw.index)


def _with_draw(raw: pd.DataFrame, file: RatingFile, settings: Settings) -> tuple[pd.DataFrame, Draw]:
    """An exported sheet knows what it is for, so that chosen pairs can never pass for a random sample."""
    if KEY in raw:
        raw, draw = unpack_keys(raw, file.path)
        if file.draw and file.draw not in (draw, Draw(draw.purpose)):
            kind = "a review, whose pairs are not random" if draw.purpose == "override" else "an audit of its own days"
            raise UserError(f"{file.path} is {kind}. Import it without --purpose, --from and --to.")
        return raw.drop(columns=KEY), draw
    draw = file.draw or Draw("train")
    if [bool(draw.audit_from), bool(draw.audit_to)] != [draw.purpose == "audit"] * 2 or str(draw[1]) > str(draw[2]):
        raise UserError(
            "--purpose audit goes with --from and --to: the first and the last of the days from whose queries "
            "it was drawn at random."
        )
    if draw.purpose != "train" and settings.sources.results.columns.locale and "locale" not in raw:
        raise UserError(f"The results have locales and {file.path} has none. Give --column locale=NAME, or --locale.")
    return raw, draw


def _mapped(rating: str, file: RatingFile) -> str:
    """Given any --grade, a value without one is refused: on another scale, the same number means something else."""
    if not file.grades:
        return rating
    return next((ours for theirs, ours in file.grades.items() if _plain(theirs) == _plain(rating)), "")


def _plain(rating: str) -> float | str:
    try:
        return float(rating.replace(",", "."))
    except ValueError:
        return fold(rating)


def _readings_as_dates(texts: pd.Series) -> list[pd.Series]:
    """Each spelling that fits the whole column. If none does, the year-first one, with its gaps."""
    year_first = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
    if year_first.notna().any():
        return [year_first]
    with warnings.catch_warnings(action="ignore"):  # pandas warns when a date overrules `dayfirst`.
        readings = [pd.to_datetime(texts, dayfirst=first, utc=True, errors="coerce") for first in (False, True)]
    return [reading for reading in readings if reading.notna().all()] or [year_first]
