"""Trying each thing that a day needs, and naming the fix for each that fails."""

import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from relcascade.config.settings import Settings
from relcascade.errors import UserError
from relcascade.folders import Folder, is_url
from relcascade.release import Release, ReleasedStage, Releases
from relcascade.scoring.devices import run_task, visible_gpus
from relcascade.scoring.probes import REFERENCE_PAIRS, probe_stages
from relcascade.scoring.stage_models import released_model, usable_release
from relcascade.sources.preview import preview_log, preview_products
from relcascade.tables.published import PUBLISHED_DAYS
from relcascade.warehouse.java import require_java
from relcascade.warehouse.launch import CATALOG_LOGIN, gpu_lock, is_one_machine
from relcascade.warehouse.session import cause_of, start_spark
from relcascade.warehouse.store import Warehouse

_TIMEOUT_SECONDS = 120
_NO_EXECUTOR = "No executor took a task"
# Other hardware rounds differently, which may move a probability by this much.
_TOLERANCE = {"float32": 0.002, "float16": 0.02, "bfloat16": 0.08, "int8": 0.08}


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
    release = _try("release", lambda: f"{usable_release(settings).name} is live, and its files are intact.", fix)
    yield release
    yield _try("alerts", lambda: _alerts(settings))
    yield (java := _try("java", require_java))
    if java.healthy:
        yield from _with_spark(settings, release.healthy)


def _with_spark(settings: Settings, has_release: bool) -> Iterator[Finding]:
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
        if executors.healthy and has_release:
            yield from _stages(spark, settings)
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
    return visible_gpus(), bool(Folder(releases).folders())


def _executors(settings: Settings) -> str:
    spark, releases = SparkSession.active(), settings.storage.releases
    share = max(stage.spark.gpus for stage in settings.stages)
    (timer := threading.Timer(_TIMEOUT_SECONDS, spark.sparkContext.cancelAllJobs)).start()
    try:
        gpus, sees_releases = run_task(spark, partial(_inspect_executor, releases), share)
    except (Py4JError, PySparkException) as error:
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


def _stages(spark: SparkSession, settings: Settings) -> Iterator[Finding]:
    release = Releases(settings.storage.releases).load()
    fix = "Give the executors enough memory for the model, and access to storage.releases."
    for stage in release.stages:
        yield _try(f"stage {stage.name}"[:17], partial(check_stage, spark, settings, release, stage), fix)


def check_stage(spark: SparkSession, settings: Settings, release: Release, stage: ReleasedStage) -> str:
    """Loads the stage on an executor, and compares its probabilities with those that it gave during calibration."""
    model = released_model(settings, release, stage)
    with gpu_lock(settings.spark.master, [model.stage]):
        (probe,) = probe_stages(spark, [model], release.reference_pairs or REFERENCE_PAIRS)
    loads = f"It loads on an executor's {'GPU' if model.stage.spark.gpus else 'CPU'}"
    if not np.isfinite(probe.reference).all():
        raise UserError(f"{loads}, but gives NaN in {stage.precision}. Set a wider `precision`, and calibrate again.")
    if not stage.reference:
        return f"{loads}. The release has no reference probabilities; `relcascade calibrate --live-models` adds them."
    if (gap := abs(probe.reference - stage.reference).max()) > _TOLERANCE[stage.precision]:
        raise UserError(
            f"{loads}, but a probability differs by {gap:.3f} from the release's. Install the versions of torch and "
            "transformers that built the release, or run `relcascade train` and `relcascade calibrate` with these."
        )
    return f"{loads}, and gives the release's reference probabilities."
