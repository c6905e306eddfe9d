"""From a table's declaration to the statements that create it, or bring an older one up to date."""

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from relcascade.tables.table import FORMAT_VERSION, Column, Table

VERSION_PROPERTY = "relcascade.format-version"
_UPGRADE_ATTEMPTS = 3
_PROPERTIES = {
    VERSION_PROPERTY: FORMAT_VERSION,
    "format-version": 2,
    "commit.retry.num-retries": 20,
    # Each write fills one partition, so a shuffle or sort before it would buy nothing.
    "write.distribution-mode": "none",
    "write.spark.fanout.enabled": "true",
    # Deleting a few queries must not rewrite every day that holds them.
    "write.delete.mode": "merge-on-read",
    "write.metadata.delete-after-commit.enabled": "true",
}


def _quoted(text: object) -> str:
    return "'" + str(text).replace("'", "\\'") + "'"


def _definition(column: Column) -> str:
    return f"`{column.name}` {column.type} COMMENT {_quoted(column.description)}"


def _properties(table: Table) -> str:
    properties = _PROPERTIES | {"comment": table.description}
    return ", ".join(f"{_quoted(key)} = {_quoted(value)}" for key, value in properties.items())


def create(spark: SparkSession, namespace: str, table: Table) -> None:
    name, columns = f"{namespace}.{table.name}", ", ".join(map(_definition, table.columns))
    partitioning = f"PARTITIONED BY ({', '.join(table.partitioning)})" if table.partitioning else ""
    for statement, exists in {
        f"NAMESPACE IF NOT EXISTS {namespace}": lambda: spark.catalog.databaseExists(namespace),
        f"TABLE IF NOT EXISTS {name} ({columns}) USING iceberg {partitioning} TBLPROPERTIES ({_properties(table)})": (
            lambda: spark.catalog.tableExists(name)
        ),
    }.items():
        try:
            spark.sql(f"CREATE {statement}")
        except (PySparkException, Py4JJavaError):
            if not exists():  # Another run may have created it meanwhile.
                raise


def upgrade(spark: SparkSession, name: str, table: Table, attempts: int = _UPGRADE_ATTEMPTS) -> None:
    """Every format so far only adds columns, which are null in older rows. No data file is rewritten.

    The version is stamped last, so an upgrade that was cut short is finished by the next.
    """
    try:
        present = spark.table(name).columns
        added = [
            f"{_definition(column)} AFTER `{before.name}`"
            for before, column in zip(table.columns, table.columns[1:], strict=False)
            if column.name not in present
        ]
        if added:
            spark.sql(f"ALTER TABLE {name} ADD COLUMNS ({', '.join(added)})")
        comments = ", ".join(f"`{column.name}` COMMENT {_quoted(column.description)}" for column in table.columns)
        spark.sql(f"ALTER TABLE {name} ALTER COLUMN {comments}")
        spark.sql(f"ALTER TABLE {name} SET TBLPROPERTIES ({_properties(table)})")
    except (PySparkException, Py4JJavaError):
        if attempts == 1:
            raise
        upgrade(spark, name, table, attempts - 1)  # Another run may be upgrading it too.
