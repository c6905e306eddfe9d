"""What Spark needs before its JVM starts. Airflow reads this too, so it imports no pyspark."""

import getpass
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from relcascade.config.settings import Settings
from relcascade.config.stages import Stage
from relcascade.config.values import SparkConf
from relcascade.warehouse.connectors import connector_conf
from relcascade.warehouse.java import ONE_MACHINE_OPTIONS

CATALOG_LOGIN = {"user": "RELCASCADE_CATALOG_USER", "password": "RELCASCADE_CATALOG_PASSWORD"}
_PACKAGE = Path(__file__).parents[1]
# A wheel carries `dags/`, `plugins/` and `jobs/` inside the package; a checkout has them beside it.
AIRFLOW_FILES = _PACKAGE if (_PACKAGE / "jobs").is_dir() else _PACKAGE.parent
JOBS = AIRFLOW_FILES / "jobs"
SETTINGS_POINTER = "relcascade_settings.txt"
EXECUTOR_GPU = "spark.executor.resource.gpu"
GPU_SHARE = "spark.relcascade.gpuShare"


def is_local(master: str) -> bool:
    """True where the driver runs the tasks itself, with no cluster manager to hand out GPUs."""
    return master == "local" or master.startswith("local[")


def is_one_machine(master: str) -> bool:
    """True for any local master, including `local-cluster`, whose executors are separate processes."""
    return master.startswith("local")


@contextmanager
def gpu_lock(master: str, stages: Sequence[Stage]) -> Iterator[None]:
    """Without a cluster manager, jobs take the GPU in turns. Two models at once might not fit it."""
    if not (is_local(master) and any(stage.spark.gpus for stage in stages)):
        yield
        return
    from filelock import FileLock

    time.sleep(0.2)  # This pause lets a waiting job take the lock before a backfill's next day does.
    with FileLock(Path(tempfile.gettempdir(), f"relcascade-gpu-{getpass.getuser()}.lock")):
        yield


def launch_conf(settings: Settings, master: str, stages: Sequence[Stage] = ()) -> dict[str, str]:
    """Returns the Spark properties of a job that scores `stages`. Only such a job asks for GPUs."""
    conf: dict[str, object] = {
        "spark.driver.memory": "2g",
        "spark.ui.enabled": False,  # Spark's UI would show users' queries on every interface, without a login.
        "spark.ui.showConsoleProgress": False,
        # This feature records the Python line of every expression, which doubles the calls to the JVM.
        "spark.python.sql.dataFrameDebugging.enabled": False,
        # A job has only one session, and isolation would send every look-up of a generated class to the driver.
        "spark.sql.artifact.isolation.enabled": False,
    }
    conf |= connector_conf(settings)
    if is_one_machine(master):
        conf |= {
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.driver.defaultJavaOptions": ONE_MACHINE_OPTIONS,
            "spark.sql.warehouse.dir": settings.storage.logs,  # Otherwise Spark leaves a folder wherever it starts.
            "spark.pyspark.python": sys.executable,
            "spark.python.daemon.module": "relcascade.warehouse.daemon",
        }
    own = dict(settings.spark.conf)
    for stage in stages:
        own |= stage.spark.conf
    if gpus := max((stage.spark.gpus for stage in stages), default=0):
        conf |= {GPU_SHARE: gpus} | ({} if is_local(master) else _gpu_executors(master, gpus, own))
    return {key: str(value).lower() if isinstance(value, bool) else str(value) for key, value in (conf | own).items()}


def tasks_on_a_gpu(share: float) -> int:
    return max(int(1 / share + 1e-9), 1)


def _gpu_executors(master: str, share: float, own: SparkConf) -> dict[str, object]:
    """Joins and shuffles ask for no GPU. The scoring tasks ask for theirs in `scoring/devices.py`."""
    conf: dict[str, object] = {"spark.task.resource.gpu.amount": 0}
    if str(own.get("spark.dynamicAllocation.enabled")).lower() == "true":  # Scoring then gets executors of its own.
        return conf | {f"{EXECUTOR_GPU}.amount": 0}
    if master.startswith(("spark://", "local-cluster")):
        # Otherwise one executor would take all of a worker's cores, and leave its other GPUs idle.
        conf["spark.executor.cores"] = tasks_on_a_gpu(share) * int(own.get("spark.task.cpus", 1))
    return conf | {f"{EXECUTOR_GPU}.amount": 1}


def for_training(settings: Settings, stage: Stage) -> Stage:
    """The stage with the resources of its training: one executor, so that the cluster's other GPUs stay free."""
    gpus, own = stage.spark.training_gpus, settings.spark.conf | stage.spark.conf
    cores = gpus * int(own.get("spark.executor.cores", own.get("spark.task.cpus", 1)))
    conf = stage.spark.conf | {
        f"{EXECUTOR_GPU}.amount": gpus,
        "spark.executor.cores": cores,
        "spark.cores.max": cores,  # A standalone master goes by this, and the others by the number of instances.
        "spark.executor.instances": 1,
        "spark.dynamicAllocation.enabled": False,
    }
    return stage.model_copy(update={"spark": stage.spark.model_copy(update={"gpus": 1, "conf": conf})})


def launch_environment(master: str) -> dict[str, str]:
    """On one machine, makes workers use this Python, and keeps Spark listening on loopback only."""
    return {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"} if is_one_machine(master) else {}


def spark_submit() -> str | None:
    """Finds `spark-submit`, preferring the one beside this Python, so that its environment need not be active."""
    return shutil.which("spark-submit", path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]))
