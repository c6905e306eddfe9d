"""Verifies the release and copies the day out of the source."""

from relcascade.daily.extract import extract
from relcascade.job import spark_job
from relcascade.scoring.stage_models import usable_release

if __name__ == "__main__":
    with spark_job("--day", "--run-id", "--release") as (warehouse, arguments):
        release = usable_release(warehouse.settings, arguments.release)
        extract(warehouse, release, arguments.day, arguments.run_id, arguments.due)
