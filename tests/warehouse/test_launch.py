import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from relcascade.config.stages import Stage
from relcascade.errors import UserError
from relcascade.operations.doctor import run_diagnostics
from relcascade.warehouse.java import require_java
from relcascade.warehouse.launch import gpu_lock, launch_conf
from tests.kit import make_settings

GPU_STAGE = {"name": "big", "model": "m", "spark": {"gpus": 0.5, "conf": {"spark.executor.memory": "9g"}}}


def test_only_a_scoring_job_on_a_cluster_asks_for_gpus(tmp_path):
    settings = make_settings(tmp_path, stages=[GPU_STAGE])
    conf = launch_conf(settings, "spark://master:7077", settings.stages)
    assert (conf["spark.executor.resource.gpu.amount"], conf["spark.task.resource.gpu.amount"]) == ("1", "0")
    assert (conf["spark.executor.cores"], conf["spark.executor.memory"]) == ("2", "9g")
    for other in (launch_conf(settings, "spark://master:7077"), launch_conf(settings, "local[2]", settings.stages)):
        assert not [key for key in other if "resource.gpu" in key]


def test_local_spark_listens_on_loopback_only(tmp_path):
    conf = launch_conf(make_settings(tmp_path), "local[*]")
    assert (conf["spark.driver.bindAddress"], conf["spark.ui.enabled"]) == ("127.0.0.1", "false")


def test_missing_or_old_java_is_named(tmp_path, monkeypatch):
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UserError, match="none on PATH"):
        require_java()
    (tmp_path / "java").write_text("#!/bin/sh\necho 'openjdk version \"1.8.0_292\"' >&2")
    (tmp_path / "java").chmod(0o755)
    with pytest.raises(UserError, match="is Java 8"):
        require_java()


def test_on_one_machine_jobs_take_the_gpu_in_turns():
    def job(_):
        with gpu_lock("local[2]", [Stage(name="large", model="unused", spark={"gpus": 1})]):
            events.append("start")
            time.sleep(0.1)
            events.append("end")

    events = []
    list(ThreadPoolExecutor(2).map(job, range(2)))
    assert events == ["start", "end"] * 2


def test_doctor_refuses_a_sqlite_catalog_on_a_cluster(tmp_path):
    storage = next(run_diagnostics(make_settings(tmp_path, spark={"master": "yarn"})))
    assert not storage.healthy
    assert "Set storage.catalog_uri" in storage.detail
