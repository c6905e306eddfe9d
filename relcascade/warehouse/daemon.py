"""Spark's Python daemon for one machine, without the work that Spark repeats for each worker and each task."""

import gc
import importlib
import sys
import zipimport


def serve(*modules: str) -> None:
    """Workers are forked from the daemon, so the `modules` are imported only once."""
    # Spark puts a zip file of PySpark first. It holds no bytecode, so each daemon would compile PySpark again.
    sys.path[:] = [entry for entry in sys.path if not entry.endswith(("pyspark.zip", "-src.zip", ".jar"))]
    gc.disable()
    from pyspark import daemon

    for module in modules:
        importlib.import_module(module)
    # Before each task, Python would read the index of every jar again.
    zipimport.zipimporter.invalidate_caches = lambda self: None  # type: ignore[method-assign]
    gc.freeze()  # After each task, the collector would walk through every module that is loaded by now.
    gc.enable()
    daemon.manager()


if __name__ == "__main__":
    serve("pandas", "pyarrow.compute")
