"""From a file of ratings in any layout to cells of text under our column names."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from relcascade.config.settings import Settings
from relcascade.errors import UserError
from relcascade.exchange import opensearch, quepid, sheets, trec
from relcascade.exchange.files import read_columns, read_text, top_cells
from relcascade.names import suggestion

_BY_SUFFIX = {".qrels": "qrels", ".json": "json"}


@dataclass(frozen=True)
class RatingFile:
    """A file, and what the command line says of it."""

    path: Path
    layout: str | None = None
    encoding: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)  # ours to theirs, over those of the settings
    grades: Mapping[str, str] = field(default_factory=dict)  # the file's values to the scale's
    queries: Path | None = None
    locale: str | None = None
    draw: sheets.Draw | None = None
    skip_unknown: bool = False


def read_cells(file: RatingFile, settings: Settings) -> tuple[pd.DataFrame, dict[str, str]]:
    """The cells, indexed by row number, and the file's own name for each column where it has one.

    Where the layout allows a pair to be left unrated, such rows are gone.
    """
    path, encoding = file.path, file.encoding or settings.labels.encoding
    match file.layout or _BY_SUFFIX.get(path.suffix.lower()):
        case "qrels":
            cells = trec.read_qrels(path, file.queries, file.encoding)
        case "quepid":
            cells = quepid.read_ratings(path, file.encoding)
        case "json":
            cells = _from_json(path, file.encoding)
        case _:
            if not sheets.is_sheet(top_cells(path, file.encoding)):
                return _from_table(file, settings, encoding)
            cells = read_columns(
                path,
                [sheets.KEY, "title", "grade", "rater"],
                "It looks like a sheet of `relcascade export`: restore that column.",
                file.encoding,
            )
    if file.columns:
        raise UserError(f"{path} has columns of its own layout. Leave out --column.")
    return cells[cells["grade"] != ""], {}


def _from_json(path: Path, encoding: str | None) -> pd.DataFrame:
    try:
        document = json.loads(read_text(path, encoding), parse_float=str)
        return sheets.read_tasks(document) if isinstance(document, list) else opensearch.read_ratings(document)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise UserError(
            f"{path} is neither an OpenSearch judgment list nor Label Studio's JSON export of relcascade's tasks "
            f"({type(error).__name__}: {error}). For one object on each line, name it .jsonl."
        ) from error


def _from_table(file: RatingFile, settings: Settings, encoding: str | None) -> tuple[pd.DataFrame, dict[str, str]]:
    fields = [name for name in settings.template.fields if name != "title"]
    names = {name: name for name in (*fields, *settings.labels.slices)} | settings.labels.columns.model_dump()
    if unknown := [name for name in file.columns if name not in names]:
        raise UserError(f"--column knows no '{unknown[0]}'. {suggestion(unknown[0], list(names))}")
    names = {ours: theirs for ours, theirs in (names | dict(file.columns)).items() if theirs}
    if lacking := {"query", "product_id", "grade"} - set(names):
        raise UserError(f"--column {min(lacking)}= needs the name of a column after the equals sign.")
    if "title" not in names:
        names = {ours: theirs for ours, theirs in names.items() if ours not in fields}
    fix = "Name its columns in [labels.columns] or with --column. For the catalogue's titles, give `--column title=`."
    table = read_columns(file.path, list(names.values()), fix, encoding)
    cells = pd.DataFrame({ours: table[theirs] for ours, theirs in names.items()})
    if file.queries:
        fix = "It needs the column of query ids that the ratings have, and `query`."
        texts = read_columns(file.queries, [names["query"], "query"], fix, encoding)
        known = dict(zip(texts[names["query"]], texts["query"], strict=True))
        if len(missing := cells["query"][~cells["query"].isin(known)]):
            raise UserError(f"{file.queries} lacks the query {missing.iloc[0]!r} of row {missing.index[0]}. Add it.")
        cells["query"] = cells["query"].map(known)
    return cells, names
