"""Helpers that run Spark DataFrames: persisting them, running them in parallel, and streaming their rows."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame

Persist = Callable[[DataFrame], DataFrame]
Rows = list[dict[str, Any]]


@contextmanager
def persisting() -> Iterator[Persist]:
    """Gives a function that persists a frame until the block ends."""
    with ExitStack() as stack:

        def persist(frame: DataFrame) -> DataFrame:
            stack.callback(frame.unpersist)
            return frame.persist()

        yield persist


def run_in_parallel(*actions: Callable[[], Any]) -> list[Any]:
    """Runs independent actions at once. On a small day most time goes to planning and committing, which use one
    core."""
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda action: action(), actions))


def collect_dicts(frame: DataFrame) -> Rows:
    return [row.asDict(recursive=True) for row in frame.collect()]


def count_by(frame: DataFrame, column: str) -> dict[Any, int]:
    return {value: count for value, count in frame.groupBy(column).count().collect()}


def stream(frame: DataFrame) -> Iterator[pa.RecordBatch]:
    """Yields the frame's rows in order, as Arrow batches. The driver holds one partition at a time."""

    def pack(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            yield pa.record_batch({"batch": [(batch.schema.serialize().to_pybytes() + batch.serialize().to_pybytes())]})

    for (packed,) in frame.mapInArrow(pack, "batch binary").toLocalIterator(prefetchPartitions=True):  # type: ignore[arg-type]
        yield from pa.ipc.open_stream(packed)


def stream_rows(frame: DataFrame) -> Iterator[dict[str, Any]]:
    return (row for batch in stream(frame) for row in batch.to_pylist())
