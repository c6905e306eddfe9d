"""Summarizes a table that comes a batch at a time, without holding all of it."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from relcascade.warehouse.frames import Rows


def largest(batches: Iterable[pa.Table], count: int, by: str, *tie_breaks: str) -> pa.Table:
    order = [(by, "descending"), *((name, "ascending") for name in tie_breaks)]
    tops = [batch.take(pc.sort_indices(batch, order)[:count]) for batch in batches]
    return pa.concat_tables(tops).sort_by(order)[:count] if tops else pa.table({})


def counts(batches: Iterable[pa.Table], names: list[str]) -> Rows:
    """The distinct values of `names` in order, each with its `count`. A row may stand for several `source_rows`."""

    def counted(batch: pa.Table) -> pa.Table:
        weights = batch["source_rows"].fill_null(1) if "source_rows" in batch.column_names else pa.repeat(1, len(batch))
        return summed(batch.select(names).append_column("count", weights))

    def summed(rows: pa.Table) -> pa.Table:
        return rows.group_by(names).aggregate([("count", "sum")]).rename_columns([*names, "count"])

    if not (parts := list(map(counted, batches))):
        return []
    return summed(pa.concat_tables(parts)).sort_by([(name, "ascending") for name in names]).to_pylist()
