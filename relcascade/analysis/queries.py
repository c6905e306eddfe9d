"""Works through more queries than fit in memory, and looks closely at a few of them, without Spark."""

import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from relcascade.config.running import Metrics
from relcascade.metrics.lists import QUERY
from relcascade.metrics.per_query import LABEL_COLUMNS, query_metrics
from relcascade.metrics.typical import TYPICAL_COLUMNS, typical_lists
from relcascade.scale import Scale
from relcascade.tables.arrow import arrow_schema
from relcascade.tables.published import LABELS
from relcascade.tables.working import PAIRS, RESULTS

if TYPE_CHECKING:
    from relcascade.warehouse.period import Period

ROWS_IN_MEMORY = 500_000
_PAIR = [*QUERY, "product_id"]
_TEXTS = ["product_text", "input_key"]
_SHOWN = ["position", "share", "product_id", "product_text", "grade", "confidence", "decided_by"]


def query_ids(rows: pa.Table) -> np.ndarray:
    """A 64-bit hash of each row's query. It is the same in every process, and spread evenly."""
    ids = np.zeros(len(rows), np.uint64)
    for name in QUERY:
        texts = rows[name].combine_chunks().dictionary_encode()
        hashes = pd.util.hash_array(texts.dictionary.to_numpy(zero_copy_only=False), categorize=False)
        ids = pd.util.hash_array(ids ^ hashes[texts.indices.to_numpy()])
    return ids


def in_parts(batches: Iterable[pa.Table], rows: int) -> Iterator[pa.Table]:
    """Regroups about `rows` rows into parts that fit in memory and hold whole queries. The rest waits on disk."""
    if (parts := rows // ROWS_IN_MEMORY + 1) == 1:
        if tables := list(batches):
            yield pa.concat_tables(tables)
        return
    with tempfile.TemporaryDirectory(prefix="relcascade-") as folder:
        writers: dict[str, Any] = {}
        with ExitStack() as stack:
            for batch in batches:
                for part, places in pd.DataFrame({"part": query_ids(batch) % parts}).groupby("part").indices.items():
                    if (path := str(Path(folder, str(part)))) not in writers:
                        writers[path] = stack.enter_context(pa.ipc.new_stream(path, batch.schema))
                    writers[path].write_table(batch.take(places))
        for path in sorted(writers):
            with pa.OSFile(path) as file:
                yield pa.ipc.open_stream(file).read_all().combine_chunks()


class Graded(NamedTuple):
    """The lists of one day or of some files, with the labels of their products."""

    results: pa.Table  # It has the `TYPICAL_COLUMNS`.
    labels: pa.Table  # It has the `LABEL_COLUMNS` and `confidence`, and for a published day `input_key`.

    @classmethod
    def published(cls, day: "Period", queries: Collection[str]) -> "Graded":
        """What every ranker showed for these normalized queries, in any locale."""
        texts = day.arrow(PAIRS, [*_PAIR, *_TEXTS], normalized_query=queries)
        columns = [name for name in (*LABEL_COLUMNS, "confidence") if name != "product_text"]
        labels = day.arrow(LABELS, columns, normalized_query=queries)
        numbered = labels.select(_PAIR).append_column("row", pa.array(np.arange(len(labels))))
        texts = numbered.join(texts, _PAIR, join_type="left outer").sort_by("row")
        for name in _TEXTS:
            labels = labels.append_column(name, texts[name])
        results = day.arrow(RESULTS, TYPICAL_COLUMNS, normalized_query=queries)
        return cls(results, labels)

    def only(self, ids: Iterable[int]) -> "Graded":
        """Keeps the queries with these `query_ids`."""
        wanted = np.fromiter(ids, np.uint64)
        return Graded(*(table.filter(np.isin(query_ids(table), wanted)) for table in self))

    def regraded(self, grades: np.ndarray, probabilities: np.ndarray) -> "Graded":
        """Puts other grades and probabilities, one of each for each label, in place of the labels' own."""
        labels = self.labels.drop_columns(["grade", "probabilities"]).append_column("grade", pa.array(grades))
        return Graded(self.results, labels.append_column("probabilities", pa.array(list(probabilities))))

    def measure(self, metrics: Metrics, scale: Scale, day: int = 0) -> pa.Table:
        """Returns the `query_metrics` of the lists, without slices, and with the number of their `day`."""
        results = self.results
        for column in arrow_schema(RESULTS, ["slices", "slice_shares"]):
            results = results.append_column(column, pa.nulls(len(results), column.type))
        measured = query_metrics(results, self.labels, metrics, scale)
        return measured.append_column("day", pa.repeat(day, len(measured)))

    def typical(self, ranker: str, k: int) -> pa.Table:
        """The top k of the ranker's `typical_lists`."""
        results = self.results.filter(pc.field("ranker") == ranker)
        return typical_lists(results).filter(pc.field("position") <= k)

    def top_results(self, ranker: str, query_id: int, k: int) -> list[dict[str, Any]]:
        """The top k of one typical list, with each result's label where it has one."""
        query = self.only([query_id])
        labels = {row["product_id"]: row for row in query.labels.to_pylist()}
        rows = (labels.get(row["product_id"], {}) | row for row in query.typical(ranker, k).to_pylist())
        return [{name: row.get(name) for name in _SHOWN} for row in rows]
