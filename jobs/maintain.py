"""Compacts the tables, and drops what nothing can need."""

from relcascade.steps.job import spark_job
from relcascade.steps.maintain import maintain

if __name__ == "__main__":
    with spark_job() as (warehouse, _):
        maintain(warehouse)
