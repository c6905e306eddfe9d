"""Starting Spark, and attaching the Iceberg catalog to it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from pyspark.errors import PySparkRuntimeError
from pyspark.sql import SparkSession

from relcascade.config.running import Storage
from relcascade.config.settings import Settings
from relcascade.config.stages import Stage
from relcascade.errors import UserError
from relcascade.folders import is_url
from relcascade.warehouse.connectors import s3_endpoint
from relcascade.warehouse.java import require_java
from relcascade.warehouse.launch import CATALOG_LOGIN, is_local, launch_conf, launch_environment

OWN_CATALOG = "relcascade"


def start_spark(settings: Settings, stages: Sequence[Stage] = ()) -> SparkSession:
    """Starts Spark for a command. The JVM's own output goes to a file in the logs folder."""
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


def cause_of(error: Exception) -> str:
    """The one line of a Spark or Java error that a user can act on."""
    return str(getattr(error, "java_exception", error)).strip().split("\n")[0].split(" SQLSTATE")[0]


def attach_catalog(spark: SparkSession, settings: Settings) -> str:
    """Sets the session's SQL properties and returns the name of the catalog that holds the tables."""
    conf = {
        "spark.sql.session.timeZone": settings.sources.time_zone,
        # Otherwise one timestamp column as pandas writes it makes a whole file unreadable.
        "spark.sql.legacy.parquet.nanosAsLong": "true",
        # Otherwise Spark replaces ${name} in any SQL text, even inside a string literal.
        "spark.sql.variable.substitute": "false",
    }
    if is_local(spark.sparkContext.master or ""):
        conf["spark.sql.shuffle.partitions"] = str(4 * spark.sparkContext.defaultParallelism)
    prefix = f"spark.sql.catalog.{settings.storage.catalog or OWN_CATALOG}"
    options = {"cache-enabled": "false"}  # A cached table would hide another process's commits for 30 seconds.
    if s3_endpoint():
        options["s3.path-style-access"] = "true"
    if settings.storage.catalog is None:
        conf[prefix] = "org.apache.iceberg.spark.SparkCatalog"
        options |= _own_catalog(settings.storage)
    conf |= {f"{prefix}.{key}": value for key, value in options.items()}
    for key, name in settings.spark.secrets.items():  # Secrets are set here so that they appear on no command line.
        if name not in os.environ:
            raise UserError(f"spark.secrets takes {key} from the environment variable {name}. Set it.")
        conf[key] = os.environ[name]
    for key, value in conf.items():
        if key not in settings.spark.conf:
            spark.conf.set(key, value)
    return settings.storage.catalog or OWN_CATALOG


def _own_catalog(storage: Storage) -> dict[str, str]:
    """The options of Iceberg's JDBC catalog: in PostgreSQL, or by default in a SQLite file beside the tables."""
    options = {"type": "jdbc", "jdbc.schema-version": "V1"}
    if is_url(storage.warehouse):
        options |= {"warehouse": storage.warehouse, "io-impl": "org.apache.iceberg.aws.s3.S3FileIO"}
    else:
        Path(storage.warehouse).mkdir(parents=True, exist_ok=True)
        options["warehouse"] = f"file://{storage.warehouse}"
    if storage.catalog_uri:
        options["uri"] = storage.catalog_uri
        options |= {f"jdbc.{part}": os.environ[name] for part, name in CATALOG_LOGIN.items() if name in os.environ}
    else:
        file = Path(storage.warehouse, "catalog.db").as_uri()
        options["uri"] = f"jdbc:sqlite:{file}?journal_mode=WAL&busy_timeout=60000"
    return options
