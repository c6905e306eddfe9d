"""Spark's Python daemon, without the work that it repeats for each worker and each task."""

import gc
import importlib
import sys


def serve(*modules):
    """Workers are forked from the daemon, so the `modules` are imported only once."""
    # Spark puts a zip file of PySpark first. It holds no bytecode, so each daemon would compile PySpark again.
    sys.path[:] = [entry for entry in sys.path if not entry.endswith((".zip", ".jar"))]
    from pyspark import daemon

    for module in modules:
        importlib.import_module(module)
    importlib.invalidate_caches = lambda: None  # Before each task, it would read the index of every jar again.
    gc.freeze()  # After each task, the collector would walk through every module that is loaded by now.
    daemon.manager()


if __name__ == "__main__":
    serve()
