"""Writes the HTML page for the days up to this one."""

from relcascade.steps.job import spark_job
from relcascade.steps.period import Period
from relcascade.steps.report import write_report

if __name__ == "__main__":
    with spark_job("--day", "--run-id") as (warehouse, arguments):
        print(f"Wrote {write_report(Period.between(warehouse, None, arguments.day))}.")
