"""Reading a ranker's results, and the tables of queries and products that go with them, from a file or a DataFrame."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeAlias

import pandas as pd

from relcascade.errors import UserError
from relcascade.formats import trec
from relcascade.formats.reading import possible_columns, read_table, text_of
from relcascade.names import fold, suggestion

TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl", ".ndjson", ".parquet")
RUN_SUFFIXES = (".run", ".trec")
MAX_ROWS = 2_000_000
_RESULT = ("query", "position", "product_id")
_OPTIONAL = ("locale", "impressions", "ranker", "query_id")

Given: TypeAlias = pd.DataFrame | str | Path


class Source(NamedTuple):
    name: str
    rows: pd.DataFrame  # Trimmed text under our column names, indexed as the user would number the rows.


@dataclass(frozen=True)
class Layout:
    """How the user's tables are written. `fields` are those of the product template."""

    fields: Sequence[str]
    columns: Mapping[str, str] = field(default_factory=dict)  # Maps our names to theirs.
    encoding: str | None = None

    def __post_init__(self) -> None:
        names = [*_RESULT, *self.fields, *_OPTIONAL]
        if unknown := [name for name in self.columns if name not in names]:
            raise UserError(f"There is no column '{unknown[0]}' to rename. {suggestion(unknown[0], names)}")

    def _table(self, given: Given, name: str, required: Sequence[str], optional: Sequence[str]) -> Source:
        """A table may have a column under our name or under the user's, so one mapping serves all the tables."""
        fix = "Name your columns with --column OURS=THEIRS (in Python, columns=)."
        if not isinstance(given, pd.DataFrame):
            name, path = str(given), Path(given)
            top = possible_columns(path, self.encoding) if self.columns else set()
            given = read_table(path, [self._spelling(ours, top) for ours in required], fix, self.encoding)
        if len(given) > MAX_ROWS:
            raise UserError(f"{name} has over {MAX_ROWS:,} rows. Use fewer queries, or fewer results for each.")
        present = {fold(str(column)) for column in given.columns}
        theirs = {ours: self._spelling(ours, present) for ours in (*required, *optional)}
        if missing := [theirs[ours] for ours in required if fold(theirs[ours]) not in present]:
            raise UserError(f"{name} has no column {missing[0]!r}. It has: {', '.join(map(str, given.columns))}. {fix}")
        cells = {ours: text_of(given, column) for ours, column in theirs.items() if fold(column) in present}
        index = given.index if given.index.is_unique and given.index.nlevels == 1 else None
        return Source(name, pd.DataFrame(cells, index, dtype=object))

    def _spelling(self, ours: str, present: set[str]) -> str:
        theirs = self.columns.get(ours, ours)
        return ours if fold(theirs) not in present and fold(ours) in present else theirs

    def products(self, given: Given) -> Source:
        return self._table(given, "`products`", ["product_id", *self.fields], ["locale"])

    def queries(self, given: Given) -> Source:
        if not isinstance(given, pd.DataFrame) and Path(given).suffix == ".topics":
            topics = trec.read_topics(Path(given), self.encoding)
            return Source(str(given), pd.DataFrame(topics.items(), columns=["query_id", "query"], dtype=object))
        return self._table(given, "`queries`", ["query"], ["query_id", "locale", "impressions"])

    def results(self, given: Given, name: str, queries: Source | None = None) -> Source:
        """A TREC run knows its queries by id. Their text comes from `queries`, or from the `.topics` file beside it."""
        if isinstance(given, pd.DataFrame) or not is_run(path := Path(given), self.encoding):
            return self._table(given, name, _RESULT, [*self.fields, *_OPTIONAL[:3]])
        run = trec.read_run(path, self.encoding)
        if queries is None or "query_id" not in queries.rows:
            queries = self.queries(trec.topics_file(path))
        named = queries.rows.drop(columns="impressions", errors="ignore")
        trec.query_texts(run["query_id"], zip(named["query_id"], named["query"], strict=True), Path(queries.name))
        return Source(str(given), run.join(named.drop_duplicates("query_id").set_index("query_id"), "query_id"))


def is_run(path: Path, encoding: str | None) -> bool:
    """TREC runs have any name, so the first line decides where the ending does not."""
    if (suffix := path.suffix.lower()) in (*TABLE_SUFFIXES, *RUN_SUFFIXES):
        return suffix in RUN_SUFFIXES
    with suppress(UserError):  # It is not text, and `read_table` says which kinds of file it takes.
        return trec.starts_as_run(path, encoding)
    return False
