"""Writes the HTML page for the days up to this one."""

from relcascade.analysis.report.figures import write_report
from relcascade.job import job_arguments, submitted_warehouse
from relcascade.warehouse.period import Period
from relcascade.warehouse.reader import open_reader

if __name__ == "__main__":
    with (
        job_arguments("--day", "--run-id") as (settings, arguments),
        open_reader(settings, submitted_warehouse) as reader,
    ):
        print(f"Wrote {write_report(Period.between(reader, None, arguments.day))}.")
