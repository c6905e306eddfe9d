"""Times every command and DAG task in a new project. The models are tiny, so the times are relcascade's overhead.

python -m benchmarks.commands --data ../shared/data/homedepot --size 10 --work FOLDER

Size 1 is the Home Depot data. A larger size repeats it under new queries and products, and a smaller one takes some of
its queries. FOLDER is left as a project.
"""

import argparse
import math
import os
import shlex
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
from transformers import AutoModel, AutoTokenizer, BertConfig, set_seed

from benchmarks.processes import RELCASCADE
from benchmarks.projects import home_depot_settings
from benchmarks.weights import PUBLIC
from relcascade.config.settings import ENVIRONMENT_VARIABLE, FILE_NAME
from relcascade.demo.airflow import airflow
from relcascade.models.scorer import quiet_transformers
from relcascade.release import Releases

_STAGES = "".join(
    f'[[stages]]\nname = "{name}"\nmodel = "./base"\nlayers = {layers}\nmatch_marks = true\nthreshold = 0.3\n'
    "training = { batch_size = 128, learning_rate = 3e-3, epochs = EPOCHS }\n"
    for layers, name in enumerate(["first", "second"], start=1)
)
_ALWAYS_WARNS = "[checks]\nmax_calibration_age_days = 1e-6\n"
_LABEL_FORMATS = ("parquet", "qrels", "quepid-case", "quepid-book", "opensearch")
_FILE_COLUMNS = "--column query=search_term --column product_id=sku --column position=rank --column title=name"
_BEFORE_THE_DAGS = [
    "import labels.csv",
    "train",
    "calibrate",
    "evaluate",
    "label labels.parquet --query-column search_term --title-column product_title --output graded.csv",
    "doctor",
]
_AFTER_THEM = [
    "run --day 2026-12-02",
    "backfill --from 2026-12-03 --to 2026-12-04",
    "backfill --from 2026-12-01 --to 2026-12-14 --dry-run",
    "sql 'SELECT * FROM labels' --format csv",
    "report",
    "compare words trigrams",
    "compare words.parquet trigrams.parquet --products products.parquet " + _FILE_COLUMNS,
    "compare words.parquet trigrams.parquet --products products.parquet --losses 1 " + _FILE_COLUMNS,
    "explain {query}",
    "explain {query} {product}",
    "export queries --output queries.csv",
    "guardrail --score score --max-defect-rate 0.1",
    "features",
    *(f"export {name} --output export.{name}" for name in _LABEL_FORMATS),
    "export run --ranker words --output export.run",
    "export audit --output audit.csv",
    "import audit.csv",
    "export review --output review.csv",
    "import review.csv",
    "import review.csv --undo",
    "agreement",
    "accept calibration_age_days --day 2026-12-04 --reason timing",
    "release list",
    "release rollback",
    "release promote {release}",
    "release copy copies",
]
# `relcascade maintain` skips recent files, so this script calls it with the present as its cut-off.
_MAINTAIN_A_WEEK_LATER = """
from datetime import UTC, datetime
from relcascade.config.settings import load_settings
from relcascade.operations.maintain import maintain
from relcascade.warehouse.store import open_warehouse
with open_warehouse(load_settings()) as warehouse:
    maintain(warehouse, datetime.now(UTC))
"""


def _resized(rows: pd.DataFrame, size: float, product: str) -> pd.DataFrame:
    """Samples or repeats the rows. Each copy gets its own product ids, queries and titles."""
    if size < 1 and "search_term" in rows:
        return rows[pd.util.hash_array(rows["search_term"].to_numpy()) % 1000 < 1000 * size]
    texts = rows.columns.intersection(["search_term", "product_title", "name"])
    return pd.concat(
        rows.assign(**{name: rows[name] + f" {copy}" for name in texts}, **{product: rows[product] + copy * 10**6})
        for copy in range(math.ceil(size))
    )


def _write_project(work: Path, data: Path, size: float) -> None:
    work.mkdir()
    stages = _STAGES.replace("EPOCHS", str(max(1 / size, 1)))  # With fewer steps, a release is no better than guessing.
    (work / FILE_NAME).write_text(home_depot_settings(work).split("[[stages]]")[0] + stages + _ALWAYS_WARNS)
    labels = _resized(pd.read_csv(data / "labels.csv", encoding="latin-1"), size, "product_uid")
    labels.to_csv(work / "labels.csv", encoding="latin-1", index=False)
    labels.to_parquet(work / "labels.parquet", index=False)
    for name in ("search_log.parquet", "products.parquet"):
        _resized(pd.read_parquet(data / name), size, "sku").to_parquet(work / name, index=False)
    log = pd.read_parquet(work / "search_log.parquet")
    for ranker, rows in log[log["dt"].astype(str) == "2026-12-04"].groupby("variant"):
        rows.to_parquet(work / f"{ranker}.parquet", index=False)
    quiet_transformers()
    set_seed(0)
    shape = BertConfig(hidden_size=16, intermediate_size=16, num_attention_heads=1, num_hidden_layers=2)
    AutoModel.from_config(shape).save_pretrained(work / "base")
    AutoTokenizer.from_pretrained(PUBLIC["encoder"]).save_pretrained(work / "base")


def _time(work: Path, name: str, *command: str | Path) -> None:
    own = {ENVIRONMENT_VARIABLE: str(work / FILE_NAME), "RELCASCADE_CACHE": str(work / "cache")}
    environment, start = os.environ | own, time.perf_counter()
    with (work / "commands.log").open("a") as log:
        subprocess.run(command, cwd=work, env=environment, stdout=subprocess.DEVNULL, stderr=log, check=True)
    print(f"{time.perf_counter() - start:6.1f} s  {name}", flush=True)


def _time_commands(work: Path, lines: list[str]) -> None:
    shown, releases = pd.read_parquet(work / "words.parquet").iloc[0], Releases(work / "releases").names()
    values = {"query": shown["search_term"], "product": shown["sku"], "release": min(releases, default="")}
    for line in lines:
        _time(work, line, RELCASCADE, *(word.format(**values) for word in shlex.split(line)))
        if line.startswith(("export audit", "export review")):
            sheet = pd.read_csv(path := work / line.split()[-1], dtype=str)
            sheet.assign(grade=1 + sheet.index % 3).to_csv(path, index=False)


def _time_tasks(work: Path, dag: str, *arguments: str) -> None:
    airflow(work, "dags", "test", dag, *arguments)
    tasks = "SELECT duration, task_id FROM task_instance WHERE dag_id = ? AND state = 'success' ORDER BY end_date"
    for seconds, task in sqlite3.connect(work / "airflow" / "airflow.db").execute(tasks, [dag]):
        print(f"{seconds:6.1f} s  {dag}: {task}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--size", type=float, required=True)
    parser.add_argument("--work", type=Path, required=True)
    arguments = parser.parse_args()
    work = arguments.work.absolute()
    _write_project(work, arguments.data, arguments.size)
    _time_commands(work, _BEFORE_THE_DAGS)
    airflow(work, "db", "migrate")
    _time_tasks(work, "relcascade_release")
    _time_tasks(work, "relcascade_daily", "2026-12-01")
    _time_commands(work, _AFTER_THEM)
    _time_tasks(work, "relcascade_maintenance")
    _time(work, "maintain, with everything due", sys.executable, "-c", _MAINTAIN_A_WEEK_LATER)


if __name__ == "__main__":
    main()
