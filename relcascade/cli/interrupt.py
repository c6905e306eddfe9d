"""Ending a command on Ctrl-C, together with every process that it started."""

import logging
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

EXIT_INTERRUPTED = 130  # 128 + SIGINT, as shells report it
_MESSAGE = b"\nInterrupted. Saved work is kept: run the same command again to resume.\n"
_SECONDS_BEFORE_KILL = 10
_SECONDS_TO_UNWIND = 2


@contextmanager
def exit_on_interrupt() -> Iterator[None]:
    """Enter it once, before the process has other threads.

    PySpark installs a SIGINT handler of its own, which fails when it interrupts a call to Java. So SIGINT is blocked,
    here and in all later threads and child processes. One thread waits for it, and passes it on as SIGUSR1.
    """
    if os.name != "posix" or signal.getsignal(signal.SIGINT) is signal.SIG_IGN:  # A script's background job ignores it.
        yield
        return
    terminal, interrupted = os.dup(2), threading.Event()

    def relay() -> None:
        signal.sigwait({signal.SIGINT})
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)

    def stop(*_: object) -> None:
        interrupted.set()
        _silence()
        _stop_descendants()
        with suppress(OSError):  # The same Ctrl-C may have ended the reader of a pipe.
            os.write(terminal, _MESSAGE)
        # Unwinding removes the drafts of files. The timer is for code that hangs, or swallows the exception.
        threading.Timer(_SECONDS_TO_UNWIND, _exit).start()
        raise KeyboardInterrupt

    signal.signal(signal.SIGUSR1, stop)
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    threading.Thread(target=relay, daemon=True).start()
    try:
        yield
    finally:
        if interrupted.is_set():
            _exit()


def _exit() -> None:
    _stop_descendants()
    os._exit(EXIT_INTERRUPTED)


def _silence() -> None:
    """Discards all further output, since every thread that is talking to Java is about to fail."""
    logging.disable()
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for stream in (1, 2):
        os.dup2(nowhere, stream)


def _stop_descendants() -> None:
    """SIGTERM comes first, so that Java frees its executors and removes its temporary files."""
    deadline = time.monotonic() + _SECONDS_BEFORE_KILL
    signalled: set[psutil.Process] = set()
    while running := list(filter(_is_running, {*signalled, *psutil.Process().children(recursive=True)})):
        for process in running:
            with suppress(psutil.NoSuchProcess):
                if time.monotonic() > deadline:
                    process.kill()
                elif process not in signalled:
                    process.terminate()
        signalled.update(running)
        time.sleep(0.05)


def _is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
