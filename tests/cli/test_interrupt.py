"""Ctrl-C without Spark. `tests/faults` sends it to real commands."""

import os
import signal
import subprocess
import sys

import psutil

STUBBORN = """
import pathlib, signal, subprocess, sys, time
from concurrent.futures import ThreadPoolExecutor
from relcascade.cli.interrupt import exit_on_interrupt

with exit_on_interrupt():
    signal.signal(signal.SIGINT, lambda *_: 1 / 0)  # PySpark, too, installs a handler that may fail.
    worker = subprocess.Popen(["sleep", "60"], process_group=0)
    with ThreadPoolExecutor() as pool:
        pool.submit(time.sleep, 60)
        try:
            print(worker.pid, flush=True)
            time.sleep(60)
        finally:
            pathlib.Path(sys.argv[1]).touch()
"""


def test_ctrl_c_stops_the_workers_unwinds_and_waits_for_no_thread(tmp_path):
    command = [sys.executable, "-c", STUBBORN, tmp_path / "unwound"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, preexec_fn=as_in_a_terminal, **pipes) as process:
        worker = psutil.Process(int(process.stdout.readline()))
        os.killpg(process.pid, signal.SIGINT)
        os.killpg(process.pid, signal.SIGINT)
        _, errors = process.communicate(timeout=20)
    assert errors.strip() == "Interrupted. Saved work is kept: run the same command again to resume."
    assert process.returncode == 130
    assert not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE
    assert (tmp_path / "unwound").exists()


def as_in_a_terminal():
    """A test run in the background ignores SIGINT, and would hand that down."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
