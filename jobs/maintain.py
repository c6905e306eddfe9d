"""Compacts the tables, and drops data that is no longer needed."""

from relcascade.job import spark_job
from relcascade.operations.maintain import maintain

if __name__ == "__main__":
    with spark_job() as (warehouse, _):
        maintain(warehouse)
