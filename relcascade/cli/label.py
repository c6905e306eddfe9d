"""The command that grades a file."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from relcascade.cli.options import Encoding
from relcascade.terminal import table


def label(
    file: Annotated[
        Path, Argument(help="CSV, TSV, xlsx, JSON Lines or Parquet, with a query and a title in each row.")
    ],
    output: Annotated[Path, Option(help="A .csv, .jsonl or .parquet file for the same rows with their grades.")],
    release: Annotated[str | None, Option(help="A release's name or folder. Default: the live one.")] = None,
    query_column: str = "query",
    title_column: str = "title",
    probabilities: Annotated[bool, Option("--probabilities", help="Add the chance of each grade.")] = False,
    encoding: Encoding = None,
) -> None:
    """Grade the pairs in a file, without Spark."""
    from relcascade.formats.reading import read_table
    from relcascade.formats.writing import require_writable, save
    from relcascade.judgments.summary import grade_counts
    from relcascade.terminal import counted

    require_writable(output, ".csv", ".jsonl", ".ndjson", ".parquet")
    fix = "Name its columns with --query-column and --title-column."
    pairs = read_table(file, [query_column, title_column], fix, encoding)

    from relcascade.scoring.in_process import Cascade

    cascade = Cascade.load(release)
    labelled = cascade.label(pairs, query_column, title_column, progress=True, probabilities=probabilities)
    save(labelled, output)
    exits = ([name, f"{count:,}"] for name, count in labelled["decided_by"].value_counts().items())
    parts = grade_counts(labelled["grade"], cascade.release.scale, "Rows"), table(["Decided by", "Rows"], exits)
    ending = f"Wrote {counted(len(labelled), 'row')} to {output}. The model's grades are in the column grade_name."
    print(*parts, ending, sep="\n\n", file=sys.stderr)
