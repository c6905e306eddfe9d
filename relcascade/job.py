"""The start-up code that every `spark-submit` entry point shares."""

import argparse
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from pathlib import Path

from pyspark import SparkConf
from pyspark.sql import SparkSession

from relcascade.config.settings import Settings, load_settings
from relcascade.config.stages import Stage
from relcascade.entry import user_facing
from relcascade.warehouse.launch import gpu_lock, launch_conf
from relcascade.warehouse.store import Warehouse


@contextmanager
def job_arguments(*options: str) -> Iterator[tuple[Settings, argparse.Namespace]]:
    """Parses a job's arguments. Every job takes `--settings`, and `options` are its other required ones."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--settings", type=Path, required=True)
    parser.add_argument("--findings", type=Path)
    parser.add_argument("--due", type=datetime.fromisoformat)
    for option in options:
        parser.add_argument(option, type=date.fromisoformat if option == "--day" else str, required=True)
    arguments = parser.parse_args()
    with user_facing(arguments.findings):
        yield load_settings(arguments.settings), arguments


@contextmanager
def submitted_warehouse(settings: Settings, stages: Sequence[Stage] = ()) -> Iterator[Warehouse]:
    """Opens the tables in the Spark session that `spark-submit` has configured.

    A job's later sessions may ask for the resources of `stages`. Its first can't, since the master is not yet known.
    """
    master = SparkConf().get("spark.master", "")
    conf = launch_conf(settings, master, stages) if stages else {}
    with gpu_lock(master, stages), SparkSession.builder.config(map=dict(conf)).getOrCreate() as spark:
        spark.sparkContext.setLogLevel("WARN")
        yield Warehouse(spark, settings)


@contextmanager
def spark_job(*options: str) -> Iterator[tuple[Warehouse, argparse.Namespace]]:
    with job_arguments(*options) as (settings, arguments), submitted_warehouse(settings) as warehouse:
        yield warehouse, arguments
