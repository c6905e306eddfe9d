"""The command that compares two rankers, from files or from published days."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Exit, Option

from relcascade.cli.options import Encoding, From, Json, To, mapping, open_period, require_new_sheet, say, show
from relcascade.terminal import printable

if TYPE_CHECKING:
    from relcascade.analysis.comparison.result import Comparison

EXIT_WORSE = 1


def compare(
    old: Annotated[str, Argument(help="The ranker to measure against: a file of its results, or its name in the log.")],
    new: Annotated[str, Argument(help="The other ranker. Name the same one to compare the day --to with --from.")],
    first: From = None,
    last: To = None,
    k: Annotated[int | None, Option("--k", min=1, max=1000, help="Default: the first of metrics.k.")] = None,
    losses: Annotated[int, Option(min=0, max=100, help="How many of NEW's worst losses to show.")] = 5,
    fail_if_worse: Annotated[bool, Option("--fail-if-worse", help="Exit with 1 if NEW is shown to be worse.")] = False,
    as_json: Json = False,
    sheet: Annotated[Path | None, Option(help="Write the pairs that would settle it, as .csv or .json.")] = None,
    pairs: Annotated[int, Option(min=1, max=100_000, help="About how many pairs the sheet has.")] = 1000,
    audit: Annotated[Path | None, Option(help="Correct the difference with that sheet, once it is graded.")] = None,
    products: Annotated[Path | None, Option(help="For files: a table of product_id and title.")] = None,
    queries: Annotated[Path | None, Option(help="For files: the queries that were run, with their traffic.")] = None,
    column: Annotated[list[str] | None, Option(metavar="OURS=THEIRS", help="For files: a column's name.")] = None,
    depth: Annotated[int | None, Option(min=1, help="For files: the last place to grade. Default: all.")] = None,
    release: Annotated[str | None, Option(help="For files: a release's name or folder. Default: the live one.")] = None,
    encoding: Encoding = None,
) -> None:
    """Compare two files of results, two rankers in the log, or one ranker on two dates."""
    from relcascade.formats.ranked import RUN_SUFFIXES, TABLE_SUFFIXES

    if sheet:
        require_new_sheet(sheet)
    are_files = all(Path(name).is_file() for name in (old, new)) or any(
        name.lower().endswith((".txt", *TABLE_SUFFIXES, *RUN_SUFFIXES)) for name in (old, new)
    )
    if not (first or last) and (are_files or products or queries or column or depth or release):
        import relcascade

        comparison = relcascade.compare(
            *(old, new, relcascade.Cascade.load(release, progress=True)),
            products=products,
            queries=queries,
            audit=audit,
            columns=mapping(column, "--column"),
            encoding=encoding,
            k=k,
            depth=depth,
            losses=losses,
        )
        _finish(comparison, as_json, sheet, pairs, fail_if_worse)
        return
    from relcascade.analysis.comparison.published import compare_published
    from relcascade.formats.sheets import read_sheet

    if products or queries or column or depth or release:
        raise BadParameter("--from and --to choose published days. To compare files, leave them out.")
    if old == new and (first is None or last is None or first == last):
        raise BadParameter(f"To compare '{old}' with itself, give two different days as --from and --to.")
    with open_period(first, last, comparable=True) as period:
        days = period.only(first, last) if old == new and first and last else period
        comparison = compare_published(days, (old, new), k, losses, read_sheet(audit, encoding) if audit else None)
        same_days = f" --from {days.days[0]} --to {days.days[-1]}"
        _finish(comparison, as_json, sheet, pairs, fail_if_worse, same_days)


def _finish(
    comparison: "Comparison", as_json: bool, sheet: Path | None, pairs: int, gate: bool, days: str = ""
) -> None:
    from relcascade.formats.sheets import write_entries

    figures = comparison.figures
    if sheet and len(rows := comparison.sheet(pairs)):
        write_entries(iter(rows.to_dict("records")), figures["grade_names"], sheet)
        where = (
            "in its column `grade`"
            if sheet.suffix.lower() == ".csv"
            else "in Label Studio, export the tasks as JSON under the same name"
        )
        next_step = (
            f"Wrote {sheet}, with {len(rows):,} pairs. From worst to best, the grades are: "
            f"{', '.join(figures['grade_names'])}.\nHave people grade them {where}, and then "
            f"compare again with `--audit {shlex.quote(str(sheet))}{days}`."
        )
    elif sheet:
        next_step = (
            f"The sides show the same top {figures['k']}, so people have nothing to settle. No sheet is written."
        )
    elif (figures["audit_decides"] and figures["winner"]) or figures["overlap"]["same_lists"] == 1:
        next_step = "To keep these figures, compare again with `--json`."
    else:
        next_step = "To have people settle it, compare again with `--sheet settle.csv`."
    show(figures, lambda _: str(comparison), as_json, next_step)
    if as_json and sheet:
        say(next_step)
    if gate and comparison.is_worse:
        say(f"The exit code is {EXIT_WORSE}, because {printable(figures['sides'][1])} is shown to be worse.")
        raise Exit(EXIT_WORSE)
