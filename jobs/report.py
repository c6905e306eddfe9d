"""Writes the HTML page for the days up to this one."""

from relcascade.analysis.report.figures import write_report
from relcascade.job import spark_job
from relcascade.warehouse.period import Period

if __name__ == "__main__":
    with spark_job("--day", "--run-id") as (warehouse, arguments):
        print(f"Wrote {write_report(Period.between(warehouse, None, arguments.day))}.")
