"""Pins the live release and copies the day out of the source."""

from relcascade.steps.day import pin_release
from relcascade.steps.extract import extract
from relcascade.steps.job import spark_job

if __name__ == "__main__":
    with spark_job("--run-id") as (warehouse, arguments):
        extract(warehouse, pin_release(warehouse.settings), arguments.day, arguments.run_id)
