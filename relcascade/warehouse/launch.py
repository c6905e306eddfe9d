"""What Spark needs before its JVM starts. Airflow reads this too, so it imports no pyspark."""

import getpass
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from relcascade.config.settings import Settings
from relcascade.config.stages import Stage
from relcascade.errors import UserError
from relcascade.folders import is_url

CATALOG_LOGIN = {"user": "RELCASCADE_CATALOG_USER", "password": "RELCASCADE_CATALOG_PASSWORD"}
_POSTGRESQL = "org.postgresql:postgresql:42.7.8"
_S3 = "org.apache.iceberg:iceberg-aws-bundle:1.12.0"
_MIN_JAVA = 17
# On one machine Java's compiler competes with the models for cores. This keeps it to the code that runs for each row.
_PATIENT_JIT = (
    "-XX:Tier3InvocationThreshold=1000 -XX:Tier3MinInvocationThreshold=500 -XX:Tier3CompileThreshold=10000 "
    "-XX:Tier4InvocationThreshold=200000 -XX:Tier4MinInvocationThreshold=24000 -XX:Tier4CompileThreshold=600000 "
    "-XX:Tier4BackEdgeThreshold=1000000"
)
_PACKAGE = Path(__file__).parents[1]
# A wheel carries `dags/`, `plugins/` and `jobs/` inside the package; a checkout has them beside it.
AIRFLOW_FILES = _PACKAGE if (_PACKAGE / "jobs").is_dir() else _PACKAGE.parent
JOBS = AIRFLOW_FILES / "jobs"
SETTINGS_POINTER = "relcascade_settings.txt"


def is_local(master: str) -> bool:
    """True where the driver runs the tasks itself, with no cluster manager to hand out GPUs."""
    return master == "local" or master.startswith("local[")


def is_one_machine(master: str) -> bool:
    """Also true of `local-cluster`, whose executors are processes of their own."""
    return master.startswith("local")


@contextmanager
def gpu_turn(master: str, stages: Sequence[Stage]) -> Iterator[None]:
    """Without a cluster manager, jobs take the GPU in turns. Two models at once might not fit it."""
    if not (is_local(master) and any(stage.spark.gpus for stage in stages)):
        yield
        return
    from filelock import FileLock

    time.sleep(0.2)  # A job that is waiting gets in before a backfill's next day.
    with FileLock(Path(tempfile.gettempdir(), f"relcascade-gpu-{getpass.getuser()}.lock")):
        yield


def launch_conf(settings: Settings, master: str, stages: Sequence[Stage] = ()) -> dict[str, str]:
    """Properties for a job that scores `stages`. Only such a job asks for GPUs."""
    conf: dict[str, object] = {
        "spark.driver.memory": "2g",
        "spark.ui.enabled": False,  # It would show users' queries on every interface, without a login.
        "spark.ui.showConsoleProgress": False,
        # It notes the Python line of every expression, which doubles the calls to the JVM.
        "spark.python.sql.dataFrameDebugging.enabled": False,
        # A job has one session. Isolating it sends each class look-up of generated code to the driver.
        "spark.sql.artifact.isolation.enabled": False,
    }
    if settings.spark.packages:
        extra = [_POSTGRESQL] * bool(settings.storage.catalog_uri) + [_S3] * is_url(settings.storage.warehouse)
        conf["spark.jars.packages"] = ",".join([*settings.spark.packages, *extra])
    if is_one_machine(master):
        conf |= {
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.driver.defaultJavaOptions": _PATIENT_JIT,
            "spark.sql.warehouse.dir": settings.storage.logs,  # Or Spark leaves a folder wherever it starts.
            "spark.pyspark.python": sys.executable,
        }
    gpus = max((stage.spark.gpus for stage in stages), default=0)
    if gpus and not is_local(master):  # Given GPU properties, a local master starts no task.
        conf |= {"spark.executor.resource.gpu.amount": 1, "spark.task.resource.gpu.amount": f"{gpus:g}"}
    conf |= settings.spark.conf
    for stage in stages:
        conf |= stage.spark.conf
    return {key: str(value).lower() if isinstance(value, bool) else str(value) for key, value in conf.items()}


def launch_environment(master: str) -> dict[str, str]:
    """On one machine, workers run this very Python and nothing listens beyond loopback."""
    return {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"} if is_one_machine(master) else {}


def require_java() -> str:
    """Returns its version, in words."""
    fix = f"Install Java {_MIN_JAVA} or newer, and put it on PATH or point JAVA_HOME at it."
    home = os.environ.get("JAVA_HOME")
    java = shutil.which(Path(home, "bin", "java") if home else "java")
    if java is None:
        raise UserError(f"Spark needs Java, and there is none {f'in {home}' if home else 'on PATH'}. {fix}")
    banner = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr
    version = re.search(r'version "(?:1\.)?(\d+)', banner)
    if version is None or int(version[1]) < _MIN_JAVA:
        raise UserError(f"{java} is {f'Java {version[1]}' if version else 'not a working Java'}. {fix}")
    return f"Java {version[1]}."
