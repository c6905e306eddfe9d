"""Measures the wall time and the peak memory of a command and its child processes."""

import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

RELCASCADE = Path(sys.executable).with_name("relcascade")


def _role(process: psutil.Process) -> str:
    if Path(process.exe()).name == "java":  # A child that Java has just forked has another name, and Java's memory.
        return "jvm_mib"
    return "worker_mib" if "pyspark.worker" in process.cmdline() else "driver_mib"


def watch(command: Sequence[object], settings: Path) -> dict[str, float]:
    """Memory is the largest resident size of any one process in each role."""
    peaks: Counter[str] = Counter()
    start = time.perf_counter()
    root = psutil.Popen(list(map(str, command)), env=os.environ | {"RELCASCADE_CONFIG": str(settings)})
    while root.poll() is None:
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error):  # It may have ended.
                peaks |= Counter({_role(process): process.memory_info().rss // 2**20})
        time.sleep(0.25)
    if root.returncode:
        raise subprocess.CalledProcessError(root.returncode, root.args)
    return {"seconds": time.perf_counter() - start, **peaks}
