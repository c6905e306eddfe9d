"""Spark's Python daemon for a host with two GPUs that are only declared. It notes each device, and takes the CPU.

The processes that a training starts import this module too, because it is their parent's main one.
"""

import json
import os
from pathlib import Path

from relcascade.models import batching
from relcascade.warehouse.daemon import serve

choose = batching.choose_device


def noting_choice(stage, needs_gpu, assigned, visible):
    note = {"pid": os.getpid(), "stage": stage, "device": choose(stage, needs_gpu, assigned, visible)}
    note |= {"visible": os.environ.get("CUDA_VISIBLE_DEVICES"), "rank": os.environ.get("RANK")}
    with Path(os.environ["RELCASCADE_SPY_LOG"]).open("a") as log:
        log.write(json.dumps(note) + "\n")
    return "cpu"


if "RELCASCADE_GPU_WORKER" in os.environ:
    batching.choose_device = noting_choice
    from relcascade.models import scorer

    scorer.working_gpus = lambda: 2

if __name__ == "__main__":
    serve()
