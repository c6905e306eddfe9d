"""Commands that write files for other tools, and for raters."""

import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

from relcascade.cli.options import From, FromLog, To, ToLog, day_option, open_period, require_new_sheet

if TYPE_CHECKING:
    from relcascade.config.settings import Settings
    from relcascade.warehouse.period import Period

Output = Annotated[Path, Option(help="The file to write.")]
Sheet = Annotated[Path, Option(help="A .csv file, or a .json file of Label Studio tasks.")]

# Each format's help, and what to do with its file.
_LABEL_FORMATS = {
    "parquet": ("Training data with every column.", "Train a ranker on its column `grade`, grouped by `query_id`."),
    "qrels": (
        "Training labels as TREC qrels.",
        "For a ranker's lists to score against it, run `relcascade export run`.",
    ),
    "quepid-case": ("Training labels as a Quepid case's ratings.", "Import it into a case in Quepid."),
    "quepid-book": ("Training labels as a Quepid book. Give a name that ends in .json.", "Import it into Quepid."),
    "opensearch": (
        "Training labels as Search Relevance Workbench judgment lists, split into files that it accepts.",
        "Send it to OpenSearch as the body of PUT _plugins/_search_relevance/judgments.",
    ),
}

app = Typer(help="Write labels, ranked lists, or pairs for people to grade.", no_args_is_help=True)


class Split(StrEnum):
    train = "train"
    validation = "validation"
    test = "test"


@contextmanager
def _writing(output: Path, first: date | None, last: date | None, *suffixes: str) -> Iterator["Period"]:
    from relcascade.formats.writing import require_writable

    require_writable(output, *suffixes)
    with open_period(first, last) as period:
        yield period
    print(f"Wrote {output}, from {period}.")


@contextmanager
def _writing_sheet(output: Path) -> Iterator["Settings"]:
    from relcascade.config.settings import load_settings

    require_new_sheet(output)
    yield (settings := load_settings())
    print(f"From worst to best, the grades are: {', '.join(settings.scale.names)}.")
    if output.suffix.lower() == ".csv":
        print(f"Have people fill in the column `grade`, then run `relcascade import {shlex.quote(str(output))}`.")
    else:
        print(f"Load it into Label Studio, with {output.with_suffix('.xml')} as the labelling interface.")
        print("When people have graded the tasks, export them as JSON and run `relcascade import FILE.json`.")


def _labels_command(format: str) -> Callable[..., None]:
    def command(
        output: Output,
        first: From = None,
        last: To = None,
        split: Annotated[Split | None, Option(help="Default: all three.")] = None,
        locale: Annotated[str | None, Option(help="Only this one.")] = None,
    ) -> None:
        from relcascade.analysis.export import export_labels

        with _writing(output, first, last) as period:
            export_labels(period, format, output, split and split.value, locale)
        print(_LABEL_FORMATS[format][1])

    return command


for _format, (_help, _) in _LABEL_FORMATS.items():
    app.command(_format, help=_help)(_labels_command(_format))


@app.command()
def run(ranker: Annotated[str, Option()], output: Output, first: From = None, last: To = None) -> None:
    """A ranker's commonest list for each query, as a TREC run, with a file of topics beside it."""
    from relcascade.analysis.export import export_run

    with _writing(output, first, last) as period:
        export_run(period, ranker, output)
    print("For the labels to score it against, run `relcascade export qrels`.")


@app.command()
def queries(
    output: Annotated[Path, Option(help="A .csv, .jsonl or .parquet file.")],
    first: From = None,
    last: To = None,
    count: Annotated[int, Option("--queries", min=1, max=100_000, help="How many to draw.")] = 1000,
    seed: Annotated[int, Option(help="Another seed gives another draw.")] = 0,
) -> None:
    """Queries to run a new ranker on, drawn by their traffic."""
    from relcascade.analysis.query_set import draw_queries
    from relcascade.formats.writing import save

    with _writing(output, first, last, ".csv", ".jsonl", ".ndjson", ".parquet") as period:
        save(draw_queries(period, count, seed), output)
    command = f"relcascade compare OLD_FILE NEW_FILE --queries {shlex.quote(str(output))}"
    print(f"Save each ranker's results for these queries in a file, and then run `{command}`.")


@app.command()
def audit(
    output: Sheet,
    first: Annotated[date | None, day_option("--from", "The first day. Default: the last day alone.")] = None,
    last: To = None,
    queries: Annotated[int, Option(min=1, max=100_000, help="How many to draw.")] = 100,
    seed: Annotated[int, Option(help="Another seed gives another draw.")] = 0,
) -> None:
    """Random whole queries for people to grade, without the model's grades."""
    from relcascade.judgments.sampling import export_audit

    with _writing_sheet(output), open_period(first, last, days=1) as period:
        export_audit(period, queries, seed, output)
        print(f"Wrote {output}, from {period}.")


@app.command()
def review(
    output: Sheet,
    first: From = None,
    last: To = None,
    pairs: Annotated[int, Option(min=1, max=100_000, help="How many to list.")] = 500,
    below: Annotated[float, Option(min=0, max=1, help="A label is unsure below this confidence.")] = 0.7,
) -> None:
    """The unsure pairs with most traffic. People's grades for them become overrides."""
    from relcascade.judgments.sampling import export_review

    with _writing_sheet(output), open_period(first, last) as period:
        export_review(period, pairs, below, output)
        print(f"Wrote {output}, from {period}.")


@app.command("next")
def next_labels(
    output: Sheet = Path("next.csv"),
    first: FromLog = None,
    last: ToLog = None,
    pairs: Annotated[int, Option(min=1, max=100_000, help="How many to list.")] = 500,
) -> None:
    """Pairs from your log for people to grade next. Their grades become training labels."""
    from relcascade.judgments.next_labels import export_next
    from relcascade.warehouse.store import open_warehouse

    with _writing_sheet(output) as settings, open_warehouse(settings) as warehouse:
        print(f"Wrote {output}, with {export_next(warehouse, pairs, first, last, output):,} pairs.")
