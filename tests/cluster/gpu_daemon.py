"""Spark's Python daemon for a host whose GPUs are only declared: it notes the device chosen, and takes the CPU."""

import os

from pyspark import daemon

from relcascade.models import scorer
from tests.spy_daemon import note

choose = scorer.choose_device


def noting_choice(stage, needs_gpu, assigned, visible):
    note(stage=stage, device=choose(stage, needs_gpu, assigned, 2), worker=os.environ["SPARK_WORKER_DIR"][-1])
    return "cpu"


if __name__ == "__main__":
    scorer.choose_device = noting_choice
    daemon.manager()
