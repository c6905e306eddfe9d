"""Runs read-only SQL on the tables, which it can name without their catalog and namespace."""

import logging
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TextIO

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from relcascade.analysis.sql_guard import require_read_only
from relcascade.errors import UserError
from relcascade.formats.rows import Format, write_rows
from relcascade.warehouse.store import TABLES, Warehouse

log = logging.getLogger(__name__)

_TABLE_ROWS = 1000
_LOOKS_ONLY = re.compile(r"(show|desc|describe)\s", re.IGNORECASE)
_SPARK_ERROR = re.compile(r"\[[A-Z_.]{5,}\] .*")


def print_query(warehouse: Warehouse, sql: str, format: Format, out: TextIO) -> None:
    try:
        frame = _query(warehouse, sql.strip().rstrip(";"))
        if format is not Format.table:
            # Rows arrive one partition at a time, so the driver never holds a large result.
            write_rows(frame.columns, frame.toLocalIterator(), format, out)
            return
        rows = frame.take(_TABLE_ROWS + 1)
    except (PySparkException, Py4JJavaError) as error:
        if not (cause := _SPARK_ERROR.search(str(error))):
            raise
        message = cause[0].split(" SQLSTATE")[0]
        if "TABLE_OR_VIEW_NOT_FOUND" in message:
            message = f"{message.split('. Verify')[0]}. The tables are: {', '.join(t.name for t in TABLES)}."
        raise UserError(message) from error
    write_rows(frame.columns, rows[:_TABLE_ROWS], format, out)
    if len(rows) > _TABLE_ROWS:
        log.warning("These are the first %d rows. For all of them, add --format csv.", _TABLE_ROWS)


def _query(warehouse: Warehouse, sql: str) -> DataFrame:
    spark = warehouse.spark
    with _switched_off(spark, "spark.sql.variable.substitute", "spark.sql.runSQLOnFiles"):
        require_read_only(spark, sql)
        # Opening a table creates it, so one that no run has written yet reads as empty.
        for table in [table for table in TABLES if _LOOKS_ONLY.match(sql) or table.name in sql.lower()] or TABLES[:1]:
            warehouse.open(table)
        spark.sql(f"USE {warehouse.namespace}")
        try:
            return spark.sql(sql)
        finally:
            spark.sql("USE spark_catalog")


@contextmanager
def _switched_off(spark: SparkSession, *keys: str) -> Iterator[None]:
    """Turns these features off for the query, even if [spark.conf] turns them on for a source's SQL."""
    with ExitStack() as stack:
        for key in keys:
            stack.callback(spark.conf.set, key, str(spark.conf.get(key)))
            spark.conf.set(key, False)
        yield
