"""Where relcascade's own catalog says that the tables are, and whether that is this project's warehouse.

Iceberg stores absolute paths. After a project is copied or moved, its catalog still points into the old folder.
"""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from pyspark.sql import SparkSession

from relcascade.config.running import Storage
from relcascade.errors import UserError
from relcascade.folders import is_url
from relcascade.warehouse.session import OWN_CATALOG

_PREFIX = f"spark.sql.catalog.{OWN_CATALOG}"
_DRIVERS = {"sqlite": "org.sqlite.JDBC", "postgresql": "org.postgresql.Driver"}
_NAMESPACE = "catalog_name = ? AND table_namespace = ?"
SHARED_CATALOG_ADVICE = (
    "The catalog is in PostgreSQL, where a copy of a project shares it with the original. If this is a copy, give it "
    "a copy of the database (`createdb --template OLD NEW`), and name that in storage.catalog_uri. Once no other "
    "project uses these tables' catalog, run `relcascade relocate --own-catalog`."
)


class MisplacedTable(NamedTuple):
    name: str
    metadata_file: str  # The current metadata file, according to the catalog.
    old_location: str  # The table's folder, according to the catalog.
    location: str  # The folder where this project keeps the table.


def local_path(location: str) -> str:
    """Iceberg's `file:` locations are plain paths, without percent-encoding. Other URLs stay as they are."""
    return re.sub("^file:/+", "/", location)


def require_own_tables(spark: SparkSession, storage: Storage) -> None:
    if tables := misplaced_tables(spark, storage):
        fix = SHARED_CATALOG_ADVICE if storage.catalog_uri else "Run `relcascade relocate` to make the tables its own."
        old_warehouse = local_path(tables[0].old_location).rsplit("/", 2)[0]
        raise UserError(
            f"This project was copied or moved: its warehouse is {storage.warehouse}, but its catalog still points "
            f"to tables in {old_warehouse}. Nothing was read or written there. {fix}"
        )


def misplaced_tables(spark: SparkSession, storage: Storage) -> list[MisplacedTable]:
    """Lists the tables outside this project's warehouse, without opening any. A user's own catalog is not checked."""
    if storage.catalog:
        return []
    warehouse, tables = str(spark.conf.get(f"{_PREFIX}.warehouse")).rstrip("/"), []
    for name, metadata_file in _metadata_files(spark, storage.namespace).items():
        inside = f"/{storage.namespace}/{name}"
        stored, has_our_layout, _ = metadata_file.rpartition(f"{inside}/metadata/")
        if has_our_layout and not _is_same_folder(local_path(stored + inside), local_path(warehouse + inside)):
            tables.append(MisplacedTable(name, metadata_file, stored + inside, warehouse + inside))
    return tables


def repoint(spark: SparkSession, storage: Storage, table: MisplacedTable, metadata_file: str) -> None:
    """Swaps the metadata file atomically. Dropping and registering the table would lose it if interrupted."""
    sql = (
        "UPDATE iceberg_tables SET metadata_location = ?, previous_metadata_location = NULL "
        f"WHERE {_NAMESPACE} AND table_name = ? AND metadata_location = ?"
    )
    with _connect(spark) as connection:
        values = metadata_file, OWN_CATALOG, storage.namespace, table.name, table.metadata_file
        if not _prepare(connection, sql, *values).executeUpdate():
            raise UserError(f"Another process changed {table.name} meanwhile. Stop it, and run this command again.")


def _is_same_folder(one: str, other: str) -> bool:
    if one == other or is_url(one) or is_url(other):
        return one == other
    try:
        return Path(one).samefile(other)
    except OSError:
        return False


def _metadata_files(spark: SparkSession, namespace: str) -> dict[str, str]:
    files = {}
    with _connect(spark) as connection:
        if connection.getMetaData().getTables(None, connection.getSchema(), "iceberg_tables", None).next():
            sql = f"SELECT table_name, metadata_location FROM iceberg_tables WHERE {_NAMESPACE} ORDER BY table_name"
            rows = _prepare(connection, sql, OWN_CATALOG, namespace).executeQuery()
            while rows.next():
                files[rows.getString(1)] = rows.getString(2)
    return files


@contextmanager
def _connect(spark: SparkSession) -> Iterator[Any]:
    """Connects to the catalog's database. Iceberg would open a table's files, which may be gone or another
    project's."""
    jvm: Any = spark._jvm
    uri, login = str(spark.conf.get(f"{_PREFIX}.uri")), jvm.java.util.Properties()
    for key, value in spark.conf.getAll.items():
        if key.startswith(f"{_PREFIX}.jdbc."):
            login.setProperty(key.removeprefix(f"{_PREFIX}.jdbc."), value)
    driver = jvm.org.apache.spark.util.Utils.classForName(_DRIVERS[uri.split(":")[1]], True, False).newInstance()
    with closing(driver.connect(uri, login)) as connection:
        yield connection


def _prepare(connection: Any, sql: str, *values: str) -> Any:
    statement = connection.prepareStatement(sql)
    for number, value in enumerate(values, 1):
        statement.setString(number, value)
    return statement
