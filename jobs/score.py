"""Scores and routes the rows that wait for one stage."""

from relcascade.steps.job import spark_job
from relcascade.steps.stage import score_stage

if __name__ == "__main__":
    with spark_job("--day", "--run-id", "--stage") as (warehouse, arguments):
        score_stage(warehouse, warehouse.run(arguments.day, arguments.run_id), arguments.stage)
