"""Builds, checks and publishes the day's tables."""

from relcascade.daily.publish import publish
from relcascade.job import spark_job

if __name__ == "__main__":
    with spark_job("--day", "--run-id") as (warehouse, arguments):
        publish(warehouse, warehouse.run(arguments.day, arguments.run_id))
