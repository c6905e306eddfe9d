"""Running the arithmetic of `per_query` on Spark, a batch of whole queries at a time."""

from typing import cast

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StructType

from relcascade.config.running import Metrics
from relcascade.metrics.lists import QUERY
from relcascade.metrics.per_query import LABEL_COLUMNS, RESULT_COLUMNS, query_metrics
from relcascade.scale import Scale
from relcascade.tables.published import QUERY_NDCG, ROOT_CAUSES

_ROWS_IN_A_BATCH = 100_000
_ADDED_LATER = ("day", "run_id", "release", "audited", "human_ndcg")


def query_batch(rows: int) -> Column:
    """Assigns whole queries to batches that fit a worker's memory, given the total number of `rows`."""
    return F.pmod(F.xxhash64(*QUERY), rows // _ROWS_IN_A_BATCH + 1).alias("batch")


def measure_queries(results: DataFrame, labels: DataFrame, metrics: Metrics, scale: Scale, rows: int) -> DataFrame:
    """Runs `query_metrics` on a day. `rows` must be at least the number of results."""
    types = QUERY_NDCG.types | ROOT_CAUSES.types | {"slice": "string", "slice_value": "string"}
    columns = ", ".join(f"`{name}` {kind}" for name, kind in types.items() if name not in _ADDED_LATER)
    schema = cast(StructType, StructType.fromDDL(columns))
    arrow_schema = to_arrow_schema(schema)

    def measure(results: pa.Table, labels: pa.Table) -> pa.Table:
        if not len(results):
            return arrow_schema.empty_table()
        return query_metrics(results, labels, metrics, scale).select(arrow_schema.names).cast(arrow_schema)

    shown, graded = results.select(*RESULT_COLUMNS, query_batch(rows)), labels.select(*LABEL_COLUMNS, query_batch(rows))
    return shown.groupBy("batch").cogroup(graded.groupBy("batch")).applyInArrow(measure, schema)


def whole_queries(measured: DataFrame, columns: dict[str, str]) -> DataFrame:
    """Selects the rows that cover all of a query's searches, in the `columns` of a published table."""
    return measured.where("slice = 'all'").select([name for name in columns if name in measured.columns])
