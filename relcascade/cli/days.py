"""Commands that label days and read the result."""

import sys
from datetime import date
from typing import Annotated

from typer import Argument, Option

from relcascade.cli.options import ReleaseName, day_option
from relcascade.exchange.results import Format


def run(day: Annotated[date, day_option("--day", "The day to label.")], release_name: ReleaseName = None) -> None:
    """Label and publish one day, without Airflow."""
    from relcascade.config import load_settings
    from relcascade.steps.day import run_day
    from relcascade.steps.models import usable_release
    from relcascade.warehouse.store import open_warehouse

    settings = load_settings()
    release = usable_release(settings, release_name)
    with open_warehouse(settings, [settings.stage(name) for name in release.stage_names]) as warehouse:
        run_day(warehouse, release, day)


def sql(
    statement: Annotated[str, Argument(help="Spark SQL that reads tables by their bare names.")],
    format: Annotated[Format, Option(help="A table shows at most 1,000 rows; the others show all.")] = Format.table,
) -> None:
    """Query the tables."""
    from relcascade.config import load_settings
    from relcascade.steps.query import print_query
    from relcascade.warehouse.store import open_warehouse

    with open_warehouse(load_settings()) as warehouse:
        print_query(warehouse, statement, format, sys.stdout)
