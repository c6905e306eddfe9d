"""Exits with 0 once the source holds the day, and with EXIT_NOT_READY until then."""

import sys

from relcascade.daily.extract import source_has_day
from relcascade.errors import EXIT_NOT_READY
from relcascade.job import spark_job

if __name__ == "__main__":
    with spark_job("--day") as (warehouse, arguments):
        sys.exit(0 if source_has_day(warehouse, arguments.day) else EXIT_NOT_READY)
