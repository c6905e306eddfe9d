"""Starting Spark, and attaching the Iceberg catalog to it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from pyspark.errors import PySparkRuntimeError
from pyspark.sql import SparkSession

from relcascade.config import Settings, Stage
from relcascade.errors import UserError
from relcascade.warehouse.launch import is_local, launch_conf, launch_environment, require_java

_EMBEDDED_CATALOG = "relcascade"


def start_spark(settings: Settings, stages: Sequence[Stage] = ()) -> SparkSession:
    """A session for a command. The JVM's own output goes to a file in the logs folder."""
    require_java()
    builder = SparkSession.builder.appName("relcascade").master(settings.spark.master)
    os.environ.update(launch_environment(settings.spark.master))
    log = Path(settings.storage.logs, f"spark-{datetime.now(UTC):%Y-%m-%d}.log")
    try:
        with _children_write_to(log):
            return builder.config(map=dict(launch_conf(settings, settings.spark.master, stages))).getOrCreate()
    except PySparkRuntimeError as error:
        raise UserError(
            f"Spark did not start; {log} says why. If it could not fetch the Iceberg jars, set "
            "spark.jars.repositories or spark.jars in [spark.conf]."
        ) from error


@contextmanager
def _children_write_to(log: Path) -> Iterator[None]:
    """A process started inside inherits the file as its standard output and error, and keeps it."""
    log.parent.mkdir(parents=True, exist_ok=True)
    originals = {stream: os.dup(stream) for stream in (1, 2)}
    try:
        with log.open("ab") as file:
            for stream in originals:
                os.dup2(file.fileno(), stream)
        yield
    finally:
        for stream, original in originals.items():
            os.dup2(original, stream)
            os.close(original)


def attach_catalog(spark: SparkSession, settings: Settings) -> str:
    """Sets the session's SQL properties and returns the name of the catalog that holds the tables."""
    conf = {"spark.sql.session.timeZone": settings.sources.time_zone}
    if is_local(spark.sparkContext.master or ""):
        conf["spark.sql.shuffle.partitions"] = str(4 * spark.sparkContext.defaultParallelism)
    if settings.storage.catalog is None:
        conf |= _embedded_catalog(Path(settings.storage.warehouse))
    for key, value in conf.items():
        if key not in settings.spark.conf:
            spark.conf.set(key, value)
    return settings.storage.catalog or _EMBEDDED_CATALOG


def _embedded_catalog(folder: Path) -> dict[str, str]:
    folder.mkdir(parents=True, exist_ok=True)
    prefix = f"spark.sql.catalog.{_EMBEDDED_CATALOG}"
    return {
        prefix: "org.apache.iceberg.spark.SparkCatalog",
        f"{prefix}.type": "jdbc",
        f"{prefix}.uri": f"jdbc:sqlite:{(folder / 'catalog.db').as_uri()}?journal_mode=WAL&busy_timeout=60000",
        f"{prefix}.warehouse": f"file://{folder}",
        f"{prefix}.jdbc.schema-version": "V1",
        # A cached table would hide another process's commits for 30 seconds.
        f"{prefix}.cache-enabled": "false",
    }
