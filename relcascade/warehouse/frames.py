"""Running frames: kept for reuse, side by side, or streamed to the driver."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame

Keep = Callable[[DataFrame], DataFrame]
Rows = list[dict[str, Any]]


@contextmanager
def persisting() -> Iterator[Keep]:
    """Gives a function that persists a frame until the block ends."""
    with ExitStack() as stack:

        def keep(frame: DataFrame) -> DataFrame:
            stack.callback(frame.unpersist)
            return frame.persist()

        yield keep


def together(*actions: Callable[[], Any]) -> list[Any]:
    """Runs independent actions at once. Planning and committing take one core, and most of a small day."""
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda action: action(), actions))


def few_rows(frame: DataFrame) -> Rows:
    return [row.asDict(recursive=True) for row in frame.collect()]


def count_by(frame: DataFrame, column: str) -> dict[Any, int]:
    return {value: count for value, count in frame.groupBy(column).count().collect()}


def stream(frame: DataFrame) -> Iterator[pa.RecordBatch]:
    """In the frame's order. The driver holds one partition at a time, and converts no single rows."""

    def pack(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            yield pa.record_batch({"batch": [(batch.schema.serialize().to_pybytes() + batch.serialize().to_pybytes())]})

    for (packed,) in frame.mapInArrow(pack, "batch binary").toLocalIterator(prefetchPartitions=True):  # type: ignore[arg-type]
        yield from pa.ipc.open_stream(packed)


def stream_rows(frame: DataFrame) -> Iterator[dict[str, Any]]:
    return (row for batch in stream(frame) for row in batch.to_pylist())
