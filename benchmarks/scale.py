"""How a day grows with its rows and with the history before it. The data is generated, and the model is trivial.

python -m benchmarks.scale --rows 1000000 10000000

Two rankers show the same 20 products for each query. One query has 5% of the rows, all of them different products.
"""

import argparse
import json
import tempfile
from datetime import date, timedelta
from pathlib import Path

from pyspark.sql import functions as F

from benchmarks.processes import RELCASCADE, watch
from relcascade.config.settings import FILE_NAME, Settings, load_settings
from relcascade.models.finetune import finetune
from relcascade.tables.history import STAGE_SCORES
from relcascade.warehouse.store import TABLES, open_warehouse
from tests.kit import WORDS, add_release, colour_examples, tiny_model

_DAY = date(2026, 6, 1)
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
    """No pair returns on a later day, so every day is cold."""
    pairs, hot = rows // 2, rows // 40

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
                f"concat('sofa {day}x', if(id < {hot}, 0, id div 20)) AS query",
                f"id % {pairs // 5} AS product_id",
                "id",
            ).withColumn("position", F.pmod(F.xxhash64("id", "ranker"), F.lit(1000))).write.partitionBy("day").parquet(
                str(settings.sources.results.path), mode="append"
            )


def _add_history(settings: Settings, days: range) -> None:
    """Copies of the first day's rows in every table, as so many earlier days, with a commit for each."""
    with open_warehouse(settings) as warehouse:
        first = warehouse.read(STAGE_SCORES).agg(F.min("run_id")).collect()[0][0]
        for table in [table for table in TABLES if "run_id" in table.types]:
            rows = warehouse.read_frozen(table).where(F.col("run_id") == first)
            for back in days:
                changes = {"day": F.lit(_DAY - timedelta(days=back)), "run_id": F.lit(f"copy {back}")}
                changes["input_key"] = F.md5(F.concat("input_key", F.lit(str(back))))
                warehouse.append(table, rows.withColumns({k: v for k, v in changes.items() if k in table.types}))


def measure(rows: int, with_history: bool) -> dict[str, dict[str, float]]:
    with tempfile.TemporaryDirectory() as work:
        settings = _project(Path(work))
        _write_sources(settings, rows, 3 if with_history else 1)

        def run(day: int) -> dict[str, float]:
            return watch([RELCASCADE, "run", "--day", _DAY + timedelta(days=day)], Path(work, FILE_NAME))

        figures = {f"{rows:,} rows": run(0)}
        if with_history:
            figures["after 1 day"] = run(1)
            _add_history(settings, range(1, 9))
            figures["after 10 days"] = run(2)
        return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", required=True, help="history is measured at the first size")
    for number, size in enumerate(parser.parse_args().rows):
        print(json.dumps(measure(size, with_history=number == 0), indent=1), flush=True)
