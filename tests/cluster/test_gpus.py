"""Commands on a Spark cluster of one worker, which declares two GPUs and has none. The tests run in order."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pyspark
import pytest

from relcascade.config.settings import load_settings
from relcascade.demo.generate import DAYS, write_shop
from relcascade.errors import EXIT_USER_ERROR
from relcascade.release import Releases
from relcascade.warehouse.launch import JOBS, launch_conf
from tests.kit import JAVA_OPTIONS, TINY_DATA, tiny_model
from tests.manual import ROOT

pytestmark = pytest.mark.long

CLUSTER = "local-cluster[1,4,2048]"
SETTINGS = """
sources = { results.path = "search_log.parquet", products.path = "products.parquet" }
routing.margin = 0.5

[[stages]]
name = "encoder"
model = "./bert"
threshold = 0.999
match_marks = true
training = { epochs = 2, learning_rate = 1e-2 }

[[stages]]
name = "decoder"
model = "./llama"
threshold = 0.3
training.checkpoint_steps = 10
spark = { gpus = 1, training_gpus = 2, tasks = 6, conf = { "spark.executor.cores" = 2 } }
"""


class Project:
    def __init__(self, folder):
        self.folder = folder
        write_shop(folder, rated_queries=300, logged_queries=20)
        for architecture in ("bert", "llama"):
            tiny_model(folder / architecture, architecture)
        (script := folder / "gpus.sh").write_text('#!/bin/sh\necho \'{"name": "gpu", "addresses": ["0", "1"]}\'\n')
        script.chmod(0o755)
        (folder / "spark").mkdir()  # The worker writes into Spark's own folder, so it gets a private one.
        for part in ("bin", "jars", "python"):
            (folder / "spark" / part).symlink_to(Path(pyspark.__file__).with_name(part))

    def run(self, *arguments, master=CLUSTER, conf=None, code=0, program="relcascade"):
        """Returns what the command printed. It also sets `devices` and `events`, which tell what Spark did."""
        (logs := self.folder / f"events-{len(list(self.folder.glob('events-*')))}").mkdir()
        self.conf = TINY_DATA | {
            "spark.worker.resource.gpu.amount": 2,
            "spark.worker.resource.gpu.discoveryScript": str(self.folder / "gpus.sh"),
            "spark.python.daemon.module": "tests.cluster.declared_gpus",
            "spark.executorEnv.PYTHONPATH": str(ROOT),
            "spark.driver.extraJavaOptions": JAVA_OPTIONS,
            "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1",
            "spark.eventLog.enabled": True,
            "spark.eventLog.compress": False,
            "spark.eventLog.dir": str(logs),
        }
        lines = [f"spark.conf.{json.dumps(k)} = {json.dumps(v)}" for k, v in (self.conf | (conf or {})).items()]
        (self.folder / "relcascade.toml").write_text("\n".join([f'spark.master = "{master}"', *lines, SETTINGS]))
        (spy := logs / "devices").touch()
        own = {"SPARK_HOME": self.folder / "spark", "RELCASCADE_SPY_LOG": spy, "RELCASCADE_CACHE": logs / "cache"}
        own |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable, "SPARK_SCALA_VERSION": "2.13"}
        command = [Path(sys.executable).with_name(program), *arguments]
        done = subprocess.run(command, cwd=self.folder, env=os.environ | own, capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        self.devices = [json.loads(line) for line in spy.read_text().splitlines()]
        self.events = [json.loads(line) for log in logs.glob("*/events_*") for line in log.read_text().splitlines()]
        return done.stdout + done.stderr

    def happened(self, event):
        return [each for each in self.events if each["Event"] == f"SparkListener{event}"]

    def executors(self):
        """How many GPUs each executor had."""
        resources = (each["Executor Info"]["Resources"] for each in self.happened("ExecutorAdded"))
        return [len(each.get("gpu", {}).get("addresses", ())) for each in resources]

    def assert_only_scoring_asked_for_gpus(self):
        added = self.happened("ResourceProfileAdded")
        profiles = {
            each["Resource Profile Id"]
            for each in added
            if each["Task Resource Requests"].get("gpu", {}).get("Amount", 0) > 0
        }
        stages = [each["Stage Info"] for each in self.happened("StageCompleted")]
        asking = [stage for stage in stages if stage["Resource Profile Id"] in profiles]
        assert 0 < len(asking) < len(stages) / 4
        assert all("MapInPandas" in json.dumps(stage["RDD Info"]) for stage in asking)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("gpus"))
    project.run("import", "labels.csv", master="local[1]")
    return project


@pytest.mark.parametrize("master", ["local[1]", CLUSTER])
def test_a_stage_that_finds_no_gpu_stops_before_any_training(project, master):
    without_gpus = {"spark.python.daemon.module": "relcascade.warehouse.daemon"}
    printed = project.run("train", "--no-distill", master=master, conf=without_gpus, code=EXIT_USER_ERROR)
    assert "Stage 'decoder' is set to run on a GPU, and torch finds none" in printed
    assert not list(project.folder.glob("models/*/*.safetensors"))
    assert {each["Task End Reason"]["Reason"] for each in project.happened("TaskEnd")} <= {"Success"}  # No retry.


def test_airflows_job_trains_a_gpu_stage_on_one_executor_and_leaves_it_in_the_store(project):
    settings = load_settings(project.folder / "relcascade.toml")
    conf = launch_conf(settings, CLUSTER) | {"spark.python.daemon.module": "tests.cluster.declared_gpus"}
    conf["spark.eventLog.enabled"] = "false"
    options = [word for item in conf.items() for word in ("--conf", "=".join(item))]
    job = [JOBS / "train.py", "--settings", "relcascade.toml", "--retrain", "plain"]
    project.run("--master", CLUSTER, *options, *job, program="spark-submit")
    assert sorted((note["rank"], note["visible"]) for note in project.devices) == [("0", "0,1"), ("1", "0,1")]
    assert project.executors() == [2]
    assert [path.parent.name for path in project.folder.glob("models/*/model.safetensors")] == ["encoder"]
    assert not list(project.folder.glob("releases/training/*"))
    assert project.run("train", "--no-distill", master="local-cluster[1,1,1024]").count("is up to date") == 2


def test_calibration_prices_a_gpu_second_above_a_cpu_second(project):
    project.run("calibrate")
    encoder, decoder = Releases(project.folder / "releases").load().trained_stages
    assert encoder.relative_cost == pytest.approx(encoder.seconds_per_pair / decoder.seconds_per_pair / 40)
    project.assert_only_scoring_asked_for_gpus()


def test_a_day_uses_every_gpu_and_each_holds_one_model(project):
    project.run("run", "--day", str(DAYS[0]), conf={"spark.scheduler.minRegisteredResourcesRatio": 1})
    assert project.executors() == [1, 1]
    assert sorted({note["pid"]: note["device"] for note in project.devices}.values()) == ["cuda:0", "cuda:1"]
    project.assert_only_scoring_asked_for_gpus()


def test_with_dynamic_allocation_only_the_executors_that_score_have_gpus(project):
    dynamic = {"spark.dynamicAllocation.enabled": True, "spark.dynamicAllocation.maxExecutors": 1}
    printed = project.run("doctor", conf=dynamic | {"spark.executor.memory": "512m"})
    assert "executor's GPU, and gives the release's reference probabilities" in printed
    assert "executor's CPU, and gives the release's reference probabilities" in printed
    assert set(project.executors()) == {0, 1}


def test_a_local_master_uses_every_gpu_too(project):
    project.run("run", "--day", str(DAYS[1]), master="local[4]")
    assert sorted({note["pid"]: note["device"] for note in project.devices}.values()) == ["cuda:0", "cuda:1"]
