"""Reading and committing the declared tables."""

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date
from functools import reduce
from typing import cast

import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark.sql import Column, DataFrame, Row, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import to_arrow_schema
from pyspark.sql.types import StructType

from relcascade.config.settings import Settings
from relcascade.config.stages import Stage
from relcascade.errors import UserError
from relcascade.tables.history import HISTORY
from relcascade.tables.published import PUBLISHED
from relcascade.tables.table import FORMAT_VERSION, Table
from relcascade.tables.working import RUNS, WORKING
from relcascade.warehouse.catalog import require_own_tables
from relcascade.warehouse.ddl import VERSION_PROPERTY, create, upgrade
from relcascade.warehouse.launch import gpu_lock
from relcascade.warehouse.run import Run
from relcascade.warehouse.session import attach_catalog, start_spark

TABLES = (*PUBLISHED, *HISTORY, *WORKING)

_CONFLICT_ATTEMPTS = 5


def _matching(where: Mapping[str, object]) -> Column:
    return reduce(operator.and_, (F.col(name) == F.lit(value) for name, value in where.items()), F.lit(True))


class Warehouse:
    """A table is created, or brought to the current format, when it is first used."""

    def __init__(self, spark: SparkSession, settings: Settings) -> None:
        self.spark = spark
        self.settings = settings
        self._catalog = catalog = attach_catalog(spark, settings)
        if spark.conf.get(f"spark.sql.catalog.{catalog}", None) is None:
            raise UserError(f"Spark knows no catalog '{catalog}'. Set spark.sql.catalog.{catalog} in [spark.conf].")
        require_own_tables(spark, settings.storage)
        self.namespace = f"`{catalog}`.`{settings.storage.namespace}`"
        self._opened: set[str] = set()

    def open(self, table: Table) -> str:
        """The table's full name, once it exists in a format that this version reads."""
        name = f"{self.namespace}.{table.name}"
        if name not in self._opened:
            if not self.spark.catalog.tableExists(name):
                create(self.spark, self.namespace, table)
            version = self._property(name, VERSION_PROPERTY)
            if version in map(str, range(1, FORMAT_VERSION)):
                upgrade(self.spark, name, table)
            elif version != str(FORMAT_VERSION):
                raise UserError(
                    f"{name} was made by a newer relcascade, or by another program. "
                    "Upgrade relcascade, or set storage.namespace to one of its own."
                )
            self._opened.add(name)
        return name

    def _property(self, name: str, key: str) -> str:
        return self.spark.sql(f"SHOW TBLPROPERTIES {name} ('{key}')").collect()[0]["value"]

    def may_delete_files(self, table: Table) -> bool:
        """False in catalogs such as Nessie, which remove old snapshots and files themselves."""
        return self._property(self.open(table), "gc.enabled").lower() != "false"

    def read(self, table: Table, **where: object) -> DataFrame:
        return self.spark.table(self.open(table)).where(_matching(where))

    def read_run(self, table: Table, run: Run, frozen: bool = False, **where: object) -> DataFrame:
        """The run's rows, without the columns that all of them share."""
        where |= {"day": run.day, "run_id": run.run_id}
        return (self.read_frozen(table) if frozen else self.read(table)).where(_matching(where)).drop(*where)

    def read_frozen(self, table: Table) -> DataFrame:
        """Reads the table's current snapshot. A frame that is built on it stays cached when the table is written to."""
        snapshot = self._snapshot(table)
        return self.rows(table, []) if snapshot is None else self.read_snapshot(table, snapshot)

    def read_snapshot(self, table: Table, snapshot: int) -> DataFrame:
        """Reads one snapshot, adding null columns if it was written in an earlier format."""
        rows = self.spark.read.option("versionAsOf", snapshot).table(self.open(table))
        if missing := set(table.types) - set(rows.columns):
            return rows.withColumns({name: F.lit(None).cast(table.types[name]) for name in missing}).select(
                *table.types
            )
        return rows

    def metadata(self, table: Table, name: str) -> DataFrame:
        return self.spark.table(f"{self.open(table)}.{name}")

    def call(self, procedure: str, table: Table, arguments: str) -> list[Row]:
        """Calls one of Iceberg's stored procedures on the table."""
        return self.spark.sql(
            f"CALL `{self._catalog}`.system.{procedure}(table => '{self.open(table)}', {arguments})"
        ).collect()

    def _snapshot(self, table: Table) -> int | None:
        refs = self.metadata(table, "refs").where("name = 'main'").collect()
        return refs[0]["snapshot_id"] if refs else None

    def rows(self, table: Table, rows: Iterable[Mapping[str, object]]) -> DataFrame:
        """Makes a frame from a few rows on the driver, with the types of the table's columns of the same names."""
        rows = list(rows)
        names = list(rows[0]) if rows else list(table.types)
        schema = cast(StructType, StructType.fromDDL(", ".join(f"`{name}` {table.types[name]}" for name in names)))
        # Through Arrow the rows reach the JVM directly; a list would start Python workers.
        return self.spark.createDataFrame(pa.Table.from_pylist(rows, to_arrow_schema(schema)), schema)

    def append(self, table: Table, rows: DataFrame) -> None:
        _conform(table, rows).writeTo(self.open(table)).append()

    def replace(self, table: Table, rows: DataFrame, **where: object) -> None:
        """Replaces the partition `where` with `rows` in one commit. The rows get the partition's values."""
        _conform(table, rows, **where).writeTo(self.open(table)).overwrite(_matching(where))

    def delete(self, table: Table, column: str, values: DataFrame) -> None:
        """Removes the rows whose `column` is among the `values`, in one commit."""
        self.spark.sql(f"DELETE FROM {self.open(table)} WHERE {column} IN (SELECT {column} FROM {{v}})", v=values)

    def drop_partitions(self, table: Table, condition: Column) -> None:
        """Drops the matching partitions in one commit. It fails, changing nothing, unless they are whole files."""
        self.rows(table, []).writeTo(self.open(table)).overwrite(condition)

    def replace_run(self, table: Table, run: Run, rows: DataFrame, **where: object) -> None:
        if "release" in table.types:
            rows = rows.withColumn("release", F.lit(run.release))
        self.replace(table, rows, day=run.day, run_id=run.run_id, **where)

    def replace_day(self, table: Table, run: Run, rows: DataFrame) -> None:
        """Publishes the run's rows in one commit, unless a newer run's are there or arrive meanwhile."""
        rows = _conform(table, rows, day=run.day, run_id=run.run_id, release=run.release)
        for attempts_left in reversed(range(_CONFLICT_ATTEMPTS)):
            writer = rows.writeTo(self.open(table)).option("isolation-level", "serializable")
            if (snapshot := self._snapshot(table)) is not None:
                writer = writer.option("validate-from-snapshot-id", snapshot)
                self.refuse_if_superseded(table, run)
            try:
                return writer.overwrite(_matching({"day": run.day}))
            except Py4JJavaError as error:
                if "Found conflicting" not in str(error) or not attempts_left:
                    raise
        return None

    def refuse_if_superseded(self, table: Table, run: Run) -> None:
        newer = self.read(table, day=run.day).where(F.col("run_id") > run.run_id).select("run_id").first()
        if newer:
            raise UserError(
                f"A newer run, {newer[0]}, has published {run.day}, so run {run.run_id} stops. "
                "To replace the day, start a new run from extract."
            )

    def run(self, day: date, run_id: str) -> Run:
        row = self.read(RUNS, day=day, run_id=run_id).first()
        if row is None:
            raise UserError(f"No extract finished for run {run_id} of {day}. Start the day again from extract.")
        return Run(day, run_id, row["release"])


@contextmanager
def open_warehouse(settings: Settings, stages: Sequence[Stage] = ()) -> Iterator[Warehouse]:
    """Starts Spark for a command, with the resources of the stages that it will score."""
    with gpu_lock(settings.spark.master, stages), start_spark(settings, stages) as spark:
        yield Warehouse(spark, settings)


def _conform(table: Table, rows: DataFrame, **constants: object) -> DataFrame:
    """Matches columns by name, and refuses any that differ from the declaration."""
    rows = rows.withColumns({name: F.lit(value) for name, value in constants.items()})
    if difference := set(rows.dtypes) ^ set(table.types.items()):
        raise TypeError(f"Rows for {table.name} differ from its declaration in {sorted(difference)}")
    return rows.select(*table.types)
