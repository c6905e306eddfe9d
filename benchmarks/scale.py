"""How a day grows with its rows and with the history before it. The data is generated, and the model is trivial.

python -m benchmarks.scale --rows 1000000 10000000

Two rankers show the same 20 products for each query. One query has 5% of the rows, all of them different products.
The first day is cold. On each later day, half of the queries return from the first, and the other half are new.
"""

import argparse
import json
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from typing import Any

import psutil
from pyspark.sql import functions as F

from benchmarks.processes import RELCASCADE, watch
from relcascade.config.settings import FILE_NAME, Settings, load_settings
from relcascade.models.tuning.finetune import finetune
from relcascade.tables.history import STAGE_SCORES
from relcascade.tables.table import Table
from relcascade.warehouse.catalog import local_path
from relcascade.warehouse.frames import run_in_parallel
from relcascade.warehouse.store import TABLES, Warehouse, open_warehouse
from tests.kit import WORDS, add_release, colour_examples, tiny_model

_DAY = date(2026, 6, 1)
_HISTORY_DAYS = 100
_EARLIER_DAYS = [_DAY - timedelta(days=back) for back in range(_HISTORY_DAYS - 2, 0, -1)]
_STAGES = ("first", "second", "third")
_SETTINGS = """
sources.results = { path = "log", columns = { ranker = "ranker" } }
sources.products = { path = "products" }
""" + "".join(f'[[stages]]\nname = "{name}"\nmodel = "./base"\n' for name in _STAGES)


def _project(folder: Path) -> Settings:
    (folder / FILE_NAME).write_text(_SETTINGS)
    tiny_model(folder / "base", "bert", layers=1, hidden_size=8, intermediate_size=8, num_attention_heads=1)
    settings = load_settings(folder / FILE_NAME)
    for seed, stage in enumerate(settings.stages):
        finetune(settings, stage, colour_examples(160 + seed), folder / stage.name)
    add_release(settings, {name: folder / name for name in _STAGES}, share=0.75)
    return settings


def _write_sources(settings: Settings, rows: int, days: int) -> None:
    pairs, hot = rows // 2, rows // 40
    query = f"if(id < {hot}, 0, id div 20)"

    def word(salt: int) -> str:
        return f"array{tuple(WORDS[:34])}[pmod(xxhash64(id, {salt}), 34)]"

    with open_warehouse(settings) as warehouse:
        titles = f"concat_ws(' ', {', '.join(map(word, range(4)))}, id) AS title"
        products = warehouse.spark.range(pairs // 5).selectExpr("id AS product_id", titles)
        products.write.parquet(str(settings.sources.products.path))
        for day in range(days):
            warehouse.spark.range(pairs).selectExpr(
                f"DATE'{_DAY + timedelta(days=day)}' AS day",
                "explode(array('a', 'b')) AS ranker",
                f"concat('sofa ', {day} * ({query} % 2), 'x', {query}) AS query",
                f"id % {pairs // 5} AS product_id",
                "id",
            ).withColumn("position", F.pmod(F.xxhash64("id", "ranker"), F.lit(1000))).write.partitionBy("day").parquet(
                str(settings.sources.results.path), mode="append"
            )


def _add_earlier_days(warehouse: Warehouse, table: Table) -> None:
    """Commits hard links to the first day's files as each earlier day. Iceberg takes a row's day from its partition."""
    jvm: Any = warehouse.spark._jvm
    iceberg = jvm.org.apache.iceberg
    stored = iceberg.spark.Spark3Util.loadIcebergTable(warehouse.spark._jsparkSession, warehouse.open(table))
    files = warehouse.metadata(table, "files").where(F.col("partition.day") == _DAY)
    originals, builder = files.select("file_path", "record_count").collect(), iceberg.DataFiles.builder
    for day in _EARLIER_DAYS:
        commit = stored.newAppend()
        for original, rows in originals:
            link = _link_as(Path(local_path(original)), day)
            file = builder(stored.spec()).withPath(str(link)).withPartitionPath(str(link.parent).split("/data/")[-1])
            commit.appendFile(file.withRecordCount(rows).withFileSizeInBytes(link.stat().st_size).build())
        commit.commit()


def _link_as(file: Path, day: date) -> Path:
    link = Path(str(file).replace(f"day={_DAY}", f"day={day}"))
    link.parent.mkdir(parents=True, exist_ok=True)
    link.hardlink_to(file)
    return link


def _spread_scores(warehouse: Warehouse) -> int:
    """Fills each day of the cache with as many scores as the first day made, whose own are scattered over them all."""
    scores = warehouse.read_frozen(STAGE_SCORES)
    first = scores.where(F.col("run_id") == scores.agg(F.min("run_id")).collect()[0][0])
    copies = warehouse.spark.range(_HISTORY_DAYS, numPartitions=_HISTORY_DAYS).crossJoin(F.broadcast(first))
    scored_at = "scored_at - make_dt_interval(int(id))"
    changes = {
        "input_key": f"if(pmod(hash(input_key), {_HISTORY_DAYS}) = id, input_key, md5(concat(input_key, id)))",
        "scored_at": scored_at,
        "run_id": f"date_format({scored_at}, 'yyyyMMdd')",
    }
    warehouse.replace(STAGE_SCORES, copies.withColumns({name: F.expr(sql) for name, sql in changes.items()}).drop("id"))
    return warehouse.read(STAGE_SCORES).count()


def _add_history(settings: Settings) -> int:
    """Gives the log and every table a long history. Returns the number of cached scores."""
    for file in Path(str(settings.sources.results.path), f"day={_DAY}").glob("*.parquet"):
        for day in _EARLIER_DAYS:
            _link_as(file, day)
    with open_warehouse(settings) as warehouse:
        by_day = [table for table in TABLES if "day" in table.partitioning]
        run_in_parallel(*(partial(_add_earlier_days, warehouse, table) for table in by_day))
        return _spread_scores(warehouse)


def _run_day(folder: Path, number: int) -> dict[str, float]:
    """Adds the CPU seconds of all its processes and the MiB that Java read, which depend less on the machine's load."""
    ours, used = set(psutil.Process().children(recursive=True)), {}
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(watch, [RELCASCADE, "run", "--day", _DAY + timedelta(days=number)], folder / FILE_NAME)
        while wait([run], timeout=0.25).not_done:
            for process in set(psutil.Process().children(recursive=True)) - ours:
                with suppress(psutil.Error):  # It may have ended.
                    read = process.io_counters().read_chars if process.name() == "java" else 0
                    used[process] = sum(process.cpu_times()[:2]), read / 2**20
    cpu_seconds, read_mib = map(sum, zip(*used.values(), strict=True))
    return run.result() | {"cpu_seconds": cpu_seconds, "read_mib": read_mib}


def measure(rows: int, with_history: bool) -> dict[str, dict[str, float]]:
    with tempfile.TemporaryDirectory() as work:
        folder = Path(work)
        settings = _project(folder)
        _write_sources(settings, rows, 3 if with_history else 1)
        figures = {f"{rows:,} rows": _run_day(folder, 0)}
        if with_history:
            figures["after 1 day"] = short = _run_day(folder, 1)
            scores = _add_history(settings)
            figures[f"after {_HISTORY_DAYS} days, with {scores:,} cached scores"] = long = _run_day(folder, 2)
            figures["ratio"] = {name: long[name] / short[name] for name in ("seconds", "cpu_seconds")}
        return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", required=True, help="history is measured at the first size")
    for number, size in enumerate(parser.parse_args().rows):
        print(json.dumps(measure(size, with_history=number == 0), indent=1), flush=True)
