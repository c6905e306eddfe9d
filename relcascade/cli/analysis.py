"""Commands that answer questions about published days."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from relcascade.cli.options import From, Json, K, To, open_period, open_project, show
from relcascade.formats.rows import Format

_CONFIRM = "To have people check the grades behind these figures, run `relcascade export audit --output audit.csv`."


def guardrail(
    score: Annotated[str, Option(metavar="COLUMN", help="One of sources.results.features. Higher is better.")],
    max_defect_rate: Annotated[float, Option(min=0, max=1, help="A share of the impressions kept, such as 0.05.")],
    first: From = None,
    last: To = None,
    as_json: Json = False,
) -> None:
    """Find the loosest cut-off on a score that holds defects to a target."""
    from relcascade.analysis import guardrail as step
    from relcascade.analysis.guardrail import describe_guardrail

    with open_period(first, last) as period:
        show(step.guardrail(period, score, max_defect_rate), describe_guardrail, as_json, _CONFIRM)


def features(
    columns: Annotated[
        list[str] | None, Argument(metavar="COLUMN...", help="Default: all of sources.results.features.")
    ] = None,
    first: From = None,
    last: To = None,
    k: K = None,
    as_json: Json = False,
) -> None:
    """Show whether blending a feature into a ranker would raise its NDCG."""
    from relcascade.analysis.features import describe_features, judge_features

    with open_period(first, last) as period:
        found = judge_features(period, columns or period.settings.sources.results.features, k)
        next_step = "To train a ranker with these features, run `relcascade export parquet --output train.parquet`."
        show(found, describe_features, as_json, next_step)


def report(
    first: From = None,
    last: To = None,
    output: Annotated[Path | None, Option(help="Default: reports/LAST-DAY.html.")] = None,
) -> None:
    """Write one HTML page of trends, costs, checks and the worst queries."""
    from relcascade.analysis.report.figures import write_report
    from relcascade.formats.writing import require_writable

    if output:
        require_writable(output)
    with open_period(first, last) as period:
        print(f"Wrote {write_report(period, output)}. Open it in a browser.")


def sql(
    statement: Annotated[str, Argument(help="Spark SQL that reads tables by their bare names.")],
    format: Annotated[Format, Option(help="A table shows at most 1,000 rows; the others show all.")] = Format.table,
) -> None:
    """Query the tables."""
    from relcascade.analysis.sql import print_query

    with open_project() as warehouse:
        print_query(warehouse, statement, format, sys.stdout)
