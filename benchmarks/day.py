"""Times whole days on Spark, and compares them with `predict_batch_udf` on the same models and routing.

python -m benchmarks.day --data ../shared/data/homedepot --release FOLDER

FOLDER is a release of examples/homedepot/relcascade.toml. Scoring seconds are those spent tokenizing and in the model,
summed over the tasks.
"""

import argparse
import json
import sys
import tempfile
from datetime import date
from pathlib import Path

import pandas as pd

from benchmarks.pairs import home_depot
from benchmarks.processes import RELCASCADE, watch
from benchmarks.projects import home_depot_settings
from benchmarks.spark_peer import best_batch_size
from relcascade.config.settings import FILE_NAME, load_settings
from relcascade.daily.pipeline import run_day
from relcascade.scoring.stage_models import usable_release
from relcascade.tables.published import LABELS, ROUTING_ATTRIBUTION
from relcascade.warehouse.store import open_warehouse

_COLD_DAY, _COLD_PAIRS = "2026-12-01", 50_000
_LOG_DAYS = [str(date(2026, 12, day)) for day in range(1, 15)]
Figures = dict[str, float]


def _project(folder: Path, data: Path, release: Path) -> Path:
    folder.mkdir(exist_ok=True)
    storage = f"[storage]\nreleases = {json.dumps(str(release.parent))}\n"
    (folder / FILE_NAME).write_text(home_depot_settings(data) + storage)
    return folder / FILE_NAME


def _write_cold_day(pairs: pd.DataFrame, folder: Path) -> None:
    folder.mkdir()
    pairs = pairs.assign(sku=pd.factorize(pairs["title"])[0])
    log = pairs.assign(dt=date.fromisoformat(_COLD_DAY), rank=pairs.groupby("query").cumcount(), variant="a")
    log = log.assign(views=1, score=0.0, title_length=0).rename(columns={"query": "search_term"})
    log.drop(columns="title").to_parquet(folder / "search_log.parquet")
    pairs[["sku", "title"]].drop_duplicates().rename(columns={"title": "name"}).to_parquet(folder / "products.parquet")


def _beside_peer(settings: Path, release: str, days: list[str], sizes: list[int]) -> Figures:
    out = settings.with_name("peer")
    peer = ["-m", "benchmarks.spark_peer", "--release", release, "--batch-sizes", sizes, "--out", out, "--days", *days]
    figures = {f"peer {name}": value for name, value in watch([sys.executable, *peer], settings).items()}
    theirs = pd.concat(pd.read_parquet(path).assign(day=path.parts[-3][4:]) for path in out.glob("*/*/step=routed"))
    with open_warehouse(load_settings(settings)) as warehouse:
        labels, routing = (warehouse.read(table).toArrow().to_pandas() for table in (LABELS, ROUTING_ATTRIBUTION))
    final = theirs[theirs["outcome"] != "deferred"].assign(product_id=lambda rows: rows["sku"].astype(str))
    both = labels.astype({"day": str}).merge(final, on=["day", "query", "product_id"])
    return figures | {
        "labels": len(labels),
        "same grades": (both["grade_x"] == both["grade_y"]).sum() / len(labels),
        "scoring seconds": routing["seconds"].sum(),
        "peer scoring seconds": theirs["seconds"].sum(),
        "scoring speed-up": theirs["seconds"].sum() / routing["seconds"].sum(),
    }


def cold_day(settings: Path, release: str, sizes: list[int]) -> Figures:
    figures = watch([RELCASCADE, "run", "--day", _COLD_DAY, "--release", release], settings)
    figures |= _beside_peer(settings, release, [_COLD_DAY], sizes)
    return figures | {"whole speed-up": figures["peer seconds"] / figures["seconds"]}


def log_days(settings: Path, release: str, sizes: list[int]) -> Figures:
    with open_warehouse(load_settings(settings)) as warehouse:
        for day in _LOG_DAYS:
            run_day(warehouse, usable_release(warehouse.settings, release), date.fromisoformat(day))
    figures = _beside_peer(settings, release, _LOG_DAYS, sizes)
    again = watch([RELCASCADE, "run", "--day", _LOG_DAYS[-1], "--release", release], settings)
    return figures | {"seconds for a cached day": again["seconds"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--release", type=Path, required=True)
    arguments = parser.parse_args()
    data, release = arguments.data.absolute(), arguments.release.absolute()
    pairs = home_depot(data)[:_COLD_PAIRS]
    with tempfile.TemporaryDirectory() as work:
        _write_cold_day(pairs, Path(work, "cold"))
        cold, log = (
            _project(Path(work, "cold"), Path(work, "cold"), release),
            _project(Path(work, "log"), data, release),
        )
        sample = pairs.sample(256, random_state=0).to_numpy().T
        stages = usable_release(load_settings(cold), release.name).stage_names
        sizes = [best_batch_size(release / "stages" / stage, *sample) for stage in stages]
        print(f"The peer's batch sizes: {sizes}")
        print(json.dumps({"cold day": cold_day(cold, release.name, sizes)}, indent=1, default=float), flush=True)
        print(json.dumps({"14 days": log_days(log, release.name, sizes)}, indent=1, default=float))


if __name__ == "__main__":
    main()
