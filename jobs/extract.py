"""Verifies the release and copies the day out of the source."""

from relcascade.steps.extract import extract
from relcascade.steps.job import spark_job
from relcascade.steps.models import usable_release

if __name__ == "__main__":
    with spark_job("--day", "--run-id", "--release") as (warehouse, arguments):
        release = usable_release(warehouse.settings, arguments.release)
        extract(warehouse, release, arguments.day, arguments.run_id, arguments.due)
