"""Builds, checks and publishes the day's tables."""

from relcascade.steps.job import spark_job
from relcascade.steps.publish import publish

if __name__ == "__main__":
    with spark_job("--day", "--run-id") as (warehouse, arguments):
        publish(warehouse, warehouse.run(arguments.day, arguments.run_id))
