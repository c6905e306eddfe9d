"""Which checks fire on the 14 clean days of the Home Depot log, and on a 15th with each planted fault.

python -m benchmarks.checks --data ../shared/data/homedepot --releases examples/homedepot/releases --work FOLDER

FOLDER is left as a project with those days published.
"""

import argparse
from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path

import pandas as pd

from benchmarks.projects import home_depot_settings
from relcascade.config.settings import FILE_NAME, load_settings
from relcascade.daily.pipeline import run_day
from relcascade.errors import UserError
from relcascade.scoring.stage_models import usable_release
from relcascade.tables.history import QUALITY_CHECKS
from relcascade.warehouse.store import Warehouse, open_warehouse

_DAYS = [date(2026, 12, 1) + timedelta(days=number) for number in range(15)]


def faults(log: pd.DataFrame, products: pd.DataFrame) -> dict[str, tuple[pd.DataFrame, pd.DataFrame]]:
    """The faults that only cause a warning come last, because their runs publish the day."""
    return {
        "titles blanked": (log, products.assign(name="")),
        "titles swapped": (log, products.assign(name=products["name"].sample(frac=1, random_state=0).to_numpy())),
        "HTML in titles": (log, products.assign(name="<b>" + products["name"] + "</b>")),
        "half the rows gone": (log.sample(frac=0.5, random_state=0), products),
        "a ranker reversed": (
            log.assign(rank=log["rank"].where(log["variant"] != "words", 999 - log["rank"])),
            products,
        ),
        "rows doubled": (pd.concat([log, log]), products),
    }


def fired(warehouse: Warehouse, day: date) -> str:
    with suppress(UserError):
        run_day(warehouse, usable_release(warehouse.settings), day)
    checks = warehouse.read(QUALITY_CHECKS, day=day).toArrow().to_pandas()
    checks = checks[checks["run_id"] == checks["run_id"].max()]
    failures = [f"{each.check} {each.value:.3f} ({each.bound:.3f})" for each in checks[~checks["passed"]].itertuples()]
    return ", ".join(failures) or f"none of {len(checks)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--data", "--releases", "--work"):
        parser.add_argument(name, type=Path, required=True)
    arguments = parser.parse_args()
    work = arguments.work
    work.mkdir()
    (work / "releases").symlink_to(arguments.releases.absolute())
    (work / FILE_NAME).write_text(home_depot_settings(work))
    log, products = (pd.read_parquet(arguments.data / f"{name}.parquet") for name in ("search_log", "products"))
    log["dt"] = log["dt"].astype(str)

    def write(last_day: pd.DataFrame, catalogue: pd.DataFrame) -> None:
        pd.concat([log, last_day.assign(dt=str(_DAYS[-1]))]).to_parquet(work / "search_log.parquet", index=False)
        catalogue.to_parquet(work / "products.parquet")

    with open_warehouse(load_settings(work / FILE_NAME)) as warehouse:
        write(log[:0], products)
        for day in _DAYS[:-1]:
            print(f"{day}: {fired(warehouse, day)}", flush=True)
        for name, sources in faults(log[log["dt"] == str(_DAYS[-2])], products).items():
            write(*sources)
            print(f"{name}: {fired(warehouse, _DAYS[-1])}", flush=True)


if __name__ == "__main__":
    main()
