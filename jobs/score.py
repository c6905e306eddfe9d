"""Scores and routes the rows that wait for one stage."""

from relcascade.daily.score import score_stage
from relcascade.job import spark_job

if __name__ == "__main__":
    with spark_job("--day", "--run-id", "--stage") as (warehouse, arguments):
        score_stage(warehouse, warehouse.run(arguments.day, arguments.run_id), arguments.stage)
