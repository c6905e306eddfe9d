"""The command that grades a file."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from relcascade.cli.options import Encoding


def label(
    file: Annotated[
        Path, Argument(help="CSV, TSV, xlsx, JSON Lines or Parquet, with a query and a title in each row.")
    ],
    output: Annotated[Path, Option(help="A .csv, .jsonl or .parquet file for the same rows with their grades.")],
    release: Annotated[str | None, Option(help="A release's name or folder. Default: the live one.")] = None,
    query_column: str = "query",
    title_column: str = "title",
    encoding: Encoding = None,
) -> None:
    """Grade the pairs in a file, without Spark."""
    from relcascade.exchange.files import read_table
    from relcascade.exchange.output import require_writable, save

    require_writable(output, ".csv", ".jsonl", ".ndjson", ".parquet")
    fix = "Name its columns with --query-column and --title-column."
    pairs = read_table(file, [query_column, title_column], fix, encoding)

    from relcascade.steps.label import Cascade

    labelled = Cascade.load(release).label(pairs, query_column, title_column, progress=True)
    save(labelled, output)
    exits = ", ".join(f"{count:,} {name}" for name, count in labelled["decided_by"].value_counts().items())
    print(f"Wrote {len(labelled):,} rows to {output}{exits and f' ({exits})'}.", file=sys.stderr)
