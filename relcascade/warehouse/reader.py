"""Reads tables as Arrow batches: through PyIceberg if they are on this machine, and otherwise through Spark."""

import sqlite3
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from datetime import date
from functools import cached_property, reduce
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyiceberg.expressions import AlwaysTrue, And, In
from pyiceberg.io.pyarrow import ArrowScan
from pyiceberg.table import DataScan, StaticTable
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from relcascade.config.settings import Settings
from relcascade.tables.arrow import arrow_schema
from relcascade.tables.table import FORMAT_VERSION, Table
from relcascade.warehouse.catalog import local_path
from relcascade.warehouse.ddl import VERSION_PROPERTY
from relcascade.warehouse.frames import stream
from relcascade.warehouse.session import OWN_CATALOG
from relcascade.warehouse.store import Warehouse, open_warehouse

# The values that each of some columns may have.
Where = Mapping[str, Collection[Any]]


class LocalTable:
    """A table that PyIceberg reads. Without a metadata file, it is one that no run has created yet."""

    def __init__(self, metadata_file: str | None) -> None:
        self._table: Any = metadata_file and StaticTable.from_metadata(metadata_file)
        self.snapshots = [entry.snapshot_id for entry in reversed(self._table.history())] if self._table else []

    @property
    def has_known_format(self) -> bool:
        return not self._table or self._table.properties.get(VERSION_PROPERTY) in map(str, range(FORMAT_VERSION + 1))

    def _scan(self, snapshot: int, columns: Sequence[str], where: Where) -> DataScan:
        """An earlier format lacks some columns. They are null, so a condition on one of them matches no row."""
        stored = self._table.scan(snapshot_id=snapshot).projection().column_names
        conditions = (In(name, set(values) if name in stored else set()) for name, values in where.items())  # type: ignore
        selected = tuple(name for name in columns if name in stored) or (stored[0],)
        return self._table.scan(reduce(And, conditions, AlwaysTrue()), selected, snapshot_id=snapshot)  # type: ignore

    def batches(
        self, snapshot: int, columns: Sequence[str], where: Where, per_file: int | None = None
    ) -> Iterator[Any]:
        scan = self._scan(snapshot, columns, where)
        reader = ArrowScan(scan.table_metadata, scan.io, scan.projection(), scan.row_filter, limit=per_file)
        for task in scan.plan_files():  # Given all the files at once, PyIceberg would hold them all in memory.
            yield from reader.to_record_batches([task])

    def runs(self, snapshot: int, days: Collection[date]) -> set[tuple[date, str]]:
        """All the rows of a file belong to one day and one run, so its first row tells which."""
        batches = self.batches(snapshot, ["day", "run_id"], {"day": days}, per_file=1)
        return {(row["day"], row["run_id"]) for batch in batches for row in batch.to_pylist()}

    def size(self, snapshot: int, where: Where) -> int:
        return sum(task.file.record_count for task in self._scan(snapshot, [], where).plan_files())


class SparkTable:
    """A table that Spark reads, in any catalog and store that Spark can reach."""

    def __init__(self, warehouse: Warehouse, table: Table) -> None:
        self._warehouse, self._table = warehouse, table

    @cached_property
    def snapshots(self) -> list[int]:
        history = self._warehouse.metadata(self._table, "history").orderBy(F.desc("made_current_at"))
        return [snapshot for (snapshot,) in history.select("snapshot_id").collect()]

    def frame(self, snapshot: int, where: Where) -> DataFrame:
        conditions = (F.col(name).isin(list(values)) for name, values in where.items())
        return reduce(DataFrame.where, conditions, self._warehouse.read_snapshot(self._table, snapshot))

    def batches(self, snapshot: int, columns: Sequence[str], where: Where) -> Iterator[pa.RecordBatch]:
        return stream(self.frame(snapshot, where).select(*columns))

    def runs(self, snapshot: int, days: Collection[date]) -> set[tuple[date, str]]:
        return set(self.frame(snapshot, {"day": days}).select("day", "run_id").distinct().collect())

    def size(self, snapshot: int, where: Where) -> int:
        return self.frame(snapshot, where).count()


class Reader:
    """Sees each table as it was when first opened, and starts Spark only when something needs it."""

    def __init__(self, settings: Settings, start_spark: Callable[[], Warehouse]) -> None:
        self.settings, self._start_spark = settings, start_spark
        self._tables: dict[Table, LocalTable | SparkTable] = {}

    @cached_property
    def warehouse(self) -> Warehouse:
        return self._start_spark()

    def open(self, table: Table) -> LocalTable | SparkTable:
        """Spark also gets any table that can't be read as it is, because `Warehouse` knows what to tell the user."""
        if table not in self._tables:
            files = _local_metadata_files(self.settings)
            local = None if files is None else LocalTable(files.get(table.name))
            self._tables[table] = local if local and local.has_known_format else SparkTable(self.warehouse, table)
        return self._tables[table]

    def scan(
        self, table: Table, columns: Sequence[str], where: Where, snapshot: int | None = None
    ) -> Iterator[pa.Table]:
        """Yields the matching rows a batch at a time, in the declared types. The default snapshot is the current."""
        stored, schema = self.open(table), arrow_schema(table, columns)
        for version in stored.snapshots[:1] if snapshot is None else [snapshot]:
            for batch in filter(len, stored.batches(version, schema.names, where)):
                values = (batch[name] if name in batch.column_names else pa.nulls(len(batch)) for name in schema.names)
                yield pa.table(list(values), schema.names).cast(schema)

    def rows(self, table: Table, **where: Collection[Any]) -> list[dict[str, Any]]:
        return [row for batch in self.scan(table, (), where) for row in batch.to_pylist()]


@contextmanager
def open_reader(
    settings: Settings, start_spark: Callable[[Settings], AbstractContextManager[Warehouse]] = open_warehouse
) -> Iterator[Reader]:
    with ExitStack() as stack:
        yield Reader(settings, lambda: stack.enter_context(start_spark(settings)))


def _local_metadata_files(settings: Settings) -> dict[str, str] | None:
    """Each table's current metadata file. None unless the catalog and all its tables are in the warehouse folder."""
    storage, folder = settings.storage, Path(settings.storage.warehouse).resolve()
    is_changed = any(key.startswith(f"spark.sql.catalog.{OWN_CATALOG}") for key in settings.spark.conf)
    # PyIceberg parses a path as a URL, which would end at any of these marks.
    if storage.catalog or storage.catalog_uri or is_changed or set("?#;") & set(storage.warehouse):
        return None
    if not (catalog := folder / "catalog.db").exists():
        return {}
    sql = "SELECT table_name, metadata_location FROM iceberg_tables WHERE catalog_name = ? AND table_namespace = ?"
    try:
        with closing(sqlite3.connect(catalog, timeout=60)) as connection:
            files = dict(connection.execute(sql, (OWN_CATALOG, storage.namespace)))
    except sqlite3.Error:
        return None
    homes = {Path(local_path(file)).resolve().parents[3] for file in files.values()}  # NAMESPACE/TABLE/metadata/FILE
    return files if homes <= {folder} else None
