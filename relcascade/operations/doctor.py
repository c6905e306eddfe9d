"""Trying each thing that a day needs, and naming the fix for each that fails."""

import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from importlib.util import find_spec
from typing import Any, NamedTuple

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from relcascade.config.settings import Settings
from relcascade.errors import UserError
from relcascade.folders import Folder, is_url
from relcascade.scoring.stage_models import usable_release
from relcascade.sources.preview import preview_log, preview_products
from relcascade.tables.published import PUBLISHED_DAYS
from relcascade.warehouse.java import require_java
from relcascade.warehouse.launch import CATALOG_LOGIN, is_one_machine
from relcascade.warehouse.session import cause_of, start_spark
from relcascade.warehouse.store import Warehouse

_TIMEOUT_SECONDS = 120
_NO_EXECUTOR = "No executor took a task"


class Finding(NamedTuple):
    subject: str
    healthy: bool
    detail: str


def _try(subject: str, probe: Callable[[], str], fix: str = "") -> Finding:
    try:
        return Finding(subject, True, probe())
    except UserError as error:
        return Finding(subject, False, str(error))
    except (Py4JError, PySparkException, OSError) as error:
        return Finding(subject, False, f"{cause_of(error)[:300]}\n{fix}")


def run_diagnostics(settings: Settings) -> Iterator[Finding]:
    """Runs each diagnostic, skipping those that depend on one that has failed."""
    yield _try("storage", lambda: _storage(settings))
    fix = "Check storage.releases, and the store's keys and endpoint in the environment."
    yield _try("release", lambda: f"{usable_release(settings).name} is live, and its files are intact.", fix)
    yield _try("alerts", lambda: _alerts(settings))
    yield (java := _try("java", require_java))
    if java.healthy:
        yield from _with_spark(settings)


def _with_spark(settings: Settings) -> Iterator[Finding]:
    with ExitStack() as stack:

        def start() -> str:
            spark = stack.enter_context(start_spark(settings, settings.stages))
            jvm: Any = spark._jvm
            try:
                jvm.org.apache.spark.util.Utils.classForName("org.apache.iceberg.spark.SparkCatalog", True, False)
            except Py4JError as error:
                raise UserError(
                    "Spark lacks Iceberg. Restore spark.packages, or give its jar in spark.jars."
                ) from error
            return f"Spark {spark.version} with Iceberg, on {settings.spark.master}."

        yield (jars := _try("jars", start, "Check spark.master and [spark.conf]."))
        if not jars.healthy:
            return
        spark = SparkSession.active()

        def catalog() -> str:
            return f"{Warehouse(spark, settings).read(PUBLISHED_DAYS).count():,} published days."

        # On a cluster without executors, the probes below would wait for ever.
        yield (executors := _try("executors", lambda: _executors(settings), "Install relcascade on the executors."))
        if executors.healthy or _NO_EXECUTOR not in executors.detail:
            fix = f"Check [storage], that its database is up, and {' and '.join(CATALOG_LOGIN.values())}."
            yield _try("catalog", catalog, fix)
            yield _try("sources.results", lambda: preview_log(spark, settings))
            yield _try("sources.products", lambda: preview_products(spark, settings))


def _storage(settings: Settings) -> str:
    storage = settings.storage
    if is_one_machine(settings.spark.master):
        return "It suits one machine. If Airflow runs the jobs on a cluster, set spark.master to that cluster too."
    faults = []
    if not (storage.catalog or storage.catalog_uri):
        faults.append("The catalog is a SQLite file, which serves one machine. Set storage.catalog_uri.")
    if not (storage.catalog or is_url(storage.warehouse)):
        faults.append("storage.warehouse is a local path. Set it to s3://BUCKET/FOLDER, or name a storage.catalog.")
    if faults:
        raise UserError("\n".join(faults))
    return "The catalog and the tables are shared."


def _alerts(settings: Settings) -> str:
    if not (connections := settings.alerts.connections):
        return "None are set, so nobody is told of a failure. See [alerts] in docs/settings.md."
    if find_spec("airflow") is None:
        raise UserError("Airflow sends the alerts, and is not installed here. Run this where its tasks run.")
    for name in connections.values():
        command = [sys.executable, "-m", "airflow", "connections", "get", name]
        if subprocess.run(command, capture_output=True, check=False).returncode:
            raise UserError(f"Airflow has no connection '{name}'. Add it, as docs/operations.md shows.")
    return f"Airflow has the connections {', '.join(connections.values())}."


def _inspect_executor(releases: str) -> tuple[int, bool]:
    """Runs on an executor. Returns its number of GPUs, and whether it can see any release."""
    from relcascade.models.scorer import working_gpus

    return working_gpus(), bool(Folder(releases).folders())


def _executors(settings: Settings) -> str:
    context, releases = SparkSession.active().sparkContext, settings.storage.releases
    (timer := threading.Timer(_TIMEOUT_SECONDS, context.cancelAllJobs)).start()
    try:
        ((gpus, sees_releases),) = context.parallelize([releases], 1).map(_inspect_executor).collect()
    except Py4JError as error:
        if timer.is_alive():
            raise
        raise UserError(
            f"{_NO_EXECUTOR} in {_TIMEOUT_SECONDS} s. See that workers are up and free, and that they "
            "declare GPUs if a stage sets spark.gpus."
        ) from error
    finally:
        timer.cancel()
    if (gpu_stages := [stage.name for stage in settings.stages if stage.spark.gpus]) and not gpus:
        raise UserError(f"torch finds no GPU for {', '.join(gpu_stages)}. Run on GPU hosts, or set spark.gpus to 0.")
    if not sees_releases and Folder(releases).folders():
        raise UserError(f"Executors can't see {releases}. Mount it there, or keep releases in an object store.")
    return f"They run relcascade, and see {gpus} GPU(s)."
