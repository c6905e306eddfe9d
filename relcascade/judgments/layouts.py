"""Detecting the layout of a file of ratings, and reading it as text under our column names."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from relcascade.config.settings import Settings
from relcascade.errors import UserError
from relcascade.formats import opensearch, quepid, trec
from relcascade.formats.origin import OUR_MODEL
from relcascade.formats.reading import parse_json, possible_columns, read_columns, read_text
from relcascade.formats.sheets import KEY, read_tasks
from relcascade.judgments import sheets
from relcascade.names import fold, suggestion
from relcascade.scale import Scale, comparable

_BY_SUFFIX = {".qrels": "qrels", ".json": "json"}
_QUEPID_CASE = {"query", "docid", "rating"}
# The folded names of the grade columns that `label` and the exports write. Each rerun of `label` adds `input`.
_OUR_GRADES = re.compile(r"((?:input)*)grade(name)?")
_NAME = "relcascade_grade_name"


@dataclass(frozen=True)
class RatingFile:
    """A file of ratings, with the options that the user gave to `relcascade import`."""

    path: Path
    layout: str | None = None
    encoding: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)  # Maps our names to the file's, over [labels.columns].
    grades: Mapping[str, str] = field(default_factory=dict)  # Maps the file's values to our grades.
    queries: Path | None = None
    locale: str | None = None
    purpose: sheets.RatingPurpose | None = None  # Holds --purpose, --from and --to.
    skip_unknown: bool = False
    same_scale: bool = False  # The user confirms that another tool's numbers are on our scale.
    reviewed: bool = False  # The user confirms that a person checked every grade from our model.


@dataclass(frozen=True)
class Cells:
    """A file's ratings as text, indexed by row number, and how to interpret their `grade` column."""

    rows: pd.DataFrame
    columns: Mapping[str, str] = field(default_factory=dict)  # Maps our names to the file's, for messages.
    by_name: bool = False  # Raters saw grade names, so a value such as "3" is first looked up as a name.
    # This is None if the file is on our scale. Otherwise it maps any values that the file declares to their labels.
    their_scale: Mapping[str, str] | None = None


def read_cells(file: RatingFile, settings: Settings) -> Cells:
    """Leaves out rows with a blank grade, in the layouts that allow unrated pairs."""
    path = file.path
    match file.layout or _BY_SUFFIX.get(path.suffix.lower()):
        case "qrels":
            cells = Cells(trec.read_qrels(path, file.queries, file.encoding), their_scale={})
        case "quepid" if path.suffix.lower() != ".json":
            cells = Cells(quepid.read_csv(path, file.encoding), their_scale={})
        case "json" | "quepid":
            cells = _from_json(file, settings)
        case _:
            top = possible_columns(path, file.encoding) or possible_columns(path, settings.labels.encoding)
            names_its_columns = file.columns or file.layout or fold(settings.labels.columns.product_id) in top
            if sheets.is_sheet(top):
                fix = "It looks like a sheet of `relcascade export`: restore that column."
                rows = read_columns(path, [KEY, "title", "grade", "rater"], fix, file.encoding)
                cells = Cells(rows, by_name=True)
            elif top >= _QUEPID_CASE and not names_its_columns:
                cells = Cells(quepid.read_csv(path, file.encoding), their_scale={})
            else:
                return _from_table(file, settings, top)
    if file.columns:
        raise UserError(f"{path} is in a layout whose columns are fixed. Leave out --column.")
    return replace(cells, rows=cells.rows[cells.rows["grade"] != ""])


def _from_json(file: RatingFile, settings: Settings) -> Cells:
    try:
        document = parse_json(read_text(file.path, file.encoding))
        if isinstance(document, list):
            return Cells(read_tasks(document), by_name=True)
        if "query_doc_pairs" in document:
            return Cells(quepid.read_book(document, settings.template.fields), their_scale=quepid.book_scale(document))
        return Cells(opensearch.read_ratings(document), their_scale={})
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise UserError(
            f"{file.path} is not a Quepid book, an OpenSearch judgment list, or Label Studio's JSON export of "
            f"relcascade's tasks ({type(error).__name__}: {error}). For one object on each line, name it .jsonl."
        ) from error


def _from_table(file: RatingFile, settings: Settings, top: set[str]) -> Cells:
    """Reads a plain table. `top` comes from `possible_columns`, and reveals whether our model wrote the grades."""
    encoding, names = file.encoding or settings.labels.encoding, _column_names(file, settings)
    match = _OUR_GRADES.fullmatch(fold(names["grade"]))
    prefix, holds_names = (match[1], bool(match[2])) if match else ("", False)
    is_ours = match and (top >= {f"{prefix}confidence", f"{prefix}decidedby"} or f"{prefix}softgrade" in top)
    if is_ours and not file.reviewed:
        raise UserError(
            f"The column '{names['grade']}' of {file.path} comes from {OUR_MODEL}, not from people. If human "
            "grades are in another column, give --column grade=NAME. If raters have checked every one of the "
            "model's grades, give --reviewed."
        )
    if is_ours and not holds_names and not file.grades and f"{prefix}gradename" in top:
        names[_NAME] = f"{names['grade']}_name"
    fix = "Name its columns in [labels.columns] or with --column. For the catalogue's titles, give `--column title=`."
    table = read_columns(file.path, list(names.values()), fix, encoding)
    rows = pd.DataFrame({name: table[theirs] for name, theirs in names.items()})
    if file.queries:
        fix = "It needs the column of query ids that the ratings have, and `query`."
        topics = read_columns(file.queries, [names["query"], "query"], fix, encoding)[[names["query"], "query"]]
        rows["query"] = trec.query_texts(rows["query"], topics.to_numpy(), file.queries)
    if not is_ours:
        return Cells(rows, names, their_scale={} if set(map(fold, names.values())) >= _QUEPID_CASE else None)
    if _NAME in rows:
        rows = _with_names_as_grades(rows, file, names, settings.scale)
    by_name = holds_names or _NAME in names
    return Cells(rows[rows["grade"] != ""], names, by_name, None if by_name else {})


def _with_names_as_grades(rows: pd.DataFrame, file: RatingFile, names: Mapping[str, str], scale: Scale) -> pd.DataFrame:
    """`label` gives each grade as a number and as a name, and a reviewer may have corrected only one of them."""
    for row, number, name in rows[["grade", _NAME]].drop_duplicates().itertuples(name=None):
        if (number or name) and comparable(number) != scale.named(name):
            raise UserError(
                f"Row {row} of {file.path} has the grade number {number!r} and the name {name!r}, which differ on "
                f"your scale. Correct both, or give --column grade={names[_NAME]} to read the names alone."
            )
    return rows.assign(grade=rows[_NAME]).drop(columns=_NAME)


def _column_names(file: RatingFile, settings: Settings) -> dict[str, str]:
    """Maps our name for each column that will be read to the file's name for it."""
    fields = [name for name in settings.template.fields if name != "title"]
    names = {name: name for name in (*fields, *settings.labels.slices)} | settings.labels.columns.model_dump()
    if unknown := [name for name in file.columns if name not in names]:
        raise UserError(f"--column can't map the unknown name '{unknown[0]}'. {suggestion(unknown[0], list(names))}")
    names = {ours: theirs for ours, theirs in (names | dict(file.columns)).items() if theirs}
    if lacking := {"query", "product_id", "grade"} - set(names):
        raise UserError(f"--column {min(lacking)}= needs the name of a column after the equals sign.")
    if "title" not in names:
        names = {ours: theirs for ours, theirs in names.items() if ours not in fields}
    return names
