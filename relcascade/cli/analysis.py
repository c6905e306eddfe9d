"""Commands that answer questions about published days."""

import sys
from datetime import date
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from relcascade.cli.options import From, Json, K, To, day_option, open_period, open_project, show
from relcascade.formats.rows import Format

_CONFIRM = "To have people check the grades behind these figures, run `relcascade export audit --output audit.csv`."


def explain(
    query: Annotated[str, Argument(help="The query, in any letter case.")],
    product: Annotated[str | None, Argument(help="A product's id, to follow that one pair through the stages.")] = None,
    day: Annotated[date | None, day_option("--day", "Default: the latest published day that has it.")] = None,
    ranker: Annotated[str | None, Option(help="Default: every ranker.")] = None,
    locale: Annotated[str | None, Option(help="Needed if the query was searched in several.")] = None,
    as_json: Json = False,
) -> None:
    """Show how a query's results were graded, what people said, and what has changed."""
    from relcascade.analysis.explain import facts, wording

    with open_period(None, day) as period:
        found = facts.explain(period, facts.Question(query, product and product.strip(), day, ranker, locale))
    whole_query = "To see what the stages read and answered for one product, add its id after the query."
    next_step = "To correct a grade, import a file of ratings with `relcascade import FILE --purpose override`."
    show(found, wording.describe_explanation, as_json, next_step if product else whole_query)


def guardrail(
    score: Annotated[str, Option(metavar="COLUMN", help="One of sources.results.features. Higher is better.")],
    max_defect_rate: Annotated[float, Option(min=0, max=1, help="A share of the impressions kept, such as 0.05.")],
    first: From = None,
    last: To = None,
    output: Annotated[
        Path | None, Option(help="The picture. Default: reports/guardrail-LAST-DAY.png; none with --json.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Find the loosest cut-off on a score that holds defects to a target, and what it costs in revenue."""
    from relcascade.analysis.guardrail import advice, picture, wording
    from relcascade.formats.writing import require_writable

    if output:
        require_writable(output, ".png")
    with open_period(first, last, comparable=True) as period:
        found, next_step = advice.guardrail(period, score, max_defect_rate), _CONFIRM
        if output or not as_json:
            path = output or period.report_file("guardrail-{day}.png")
            picture.draw_costs(found, path)
            next_step = f"Wrote {path}, which shows what each cut-off costs.\n{_CONFIRM}"
        show(found, wording.describe_guardrail, as_json, next_step)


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

    with open_period(first, last, comparable=True) as period:
        found = judge_features(period, columns or period.settings.sources.results.features, k)
        next_step = "To train a ranker with these features, run `relcascade export parquet --output train.parquet`."
        show(found, describe_features, as_json, next_step)


def report(
    first: From = None,
    last: To = None,
    output: Annotated[Path | None, Option(help="Default: reports/LAST-DAY.html.")] = None,
) -> None:
    """Write one HTML page: which ranker is ahead, what changed, and what to fix first."""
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
