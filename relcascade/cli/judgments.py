"""Commands for labels from people and from an LLM."""

from datetime import UTC, date, datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from relcascade.cli.options import (
    Encoding,
    From,
    FromLog,
    Json,
    To,
    ToLog,
    day_option,
    mapping,
    open_period,
    open_project,
    say,
    show,
)


class Purpose(StrEnum):
    train = "train"
    audit = "audit"
    override = "override"


class Layout(StrEnum):
    table = "table"
    quepid = "quepid"
    qrels = "qrels"
    json = "json"


_AFTER_UNDO = {
    "train": "Trained models stay as they are until you run `relcascade train`.",
    "override": "A published day keeps its labels until you run `relcascade run --day YYYY-MM-DD`.",
}


def import_(
    file: Annotated[Path, Argument(help="CSV, TSV, xlsx, JSON Lines, Parquet, TREC qrels, or JSON.")],
    purpose: Annotated[Purpose | None, Option(help="Default: train. An exported sheet knows its own.")] = None,
    first: Annotated[date | None, day_option("--from", "The first day that your own audit was drawn from.")] = None,
    last: Annotated[date | None, day_option("--to", "The last day that it was drawn from.")] = None,
    layout: Annotated[Layout | None, Option(help="Default: qrels or json by the file's ending, else table.")] = None,
    column: Annotated[list[str] | None, Option(metavar="OURS=THEIRS", help="Overrides [labels.columns].")] = None,
    grade: Annotated[list[str] | None, Option(metavar="THEIRS=OURS", help="For a file on another scale.")] = None,
    queries: Annotated[Path | None, Option(help="The queries' text, where FILE has only their ids.")] = None,
    locale: Annotated[str | None, Option(help="The locale of every row.")] = None,
    encoding: Encoding = None,
    skip_unknown: Annotated[
        bool, Option("--skip-unknown", help="Leave out products that have no title anywhere.")
    ] = False,
    same_scale: Annotated[
        bool, Option("--same-scale", help="Another tool's file is on your scale, so it needs no --grade.")
    ] = False,
    reviewed: Annotated[
        bool, Option("--reviewed", help="People have checked every grade that relcascade's model gave in FILE.")
    ] = False,
    undo: Annotated[bool, Option("--undo", help="Remove the latest import of FILE, or the one with that id.")] = False,
) -> None:
    """Load people's ratings: for training, as an audit, or as overrides."""
    from relcascade.config.settings import load_settings
    from relcascade.judgments.imports import import_ratings, imported_ratings, training_size, undo_import
    from relcascade.judgments.layouts import RatingFile
    from relcascade.judgments.ratings import read_ratings
    from relcascade.judgments.sheets import RatingPurpose
    from relcascade.judgments.summary import SUMMARY_COLUMNS, describe_import, expectations
    from relcascade.terminal import counted
    from relcascade.warehouse.store import open_warehouse

    settings = load_settings()
    if undo:
        with open_warehouse(settings) as warehouse:
            undone = undo_import(warehouse, str(file))
        print(
            f"Removed import {undone['import_id']} and its {counted(undone['count'], undone['purpose'] + ' rating')}."
        )
        if undone["purpose"] != "audit":
            print(_AFTER_UNDO[undone["purpose"]])
        return
    use = RatingPurpose((purpose or Purpose.train).value, first, last) if purpose or first or last else None
    mappings = mapping(column, "--column"), mapping(grade, "--grade")
    source = RatingFile(file, layout, encoding, *mappings, queries, locale, use, skip_unknown, same_scale, reviewed)
    import_id, ratings = read_ratings(source, settings, datetime.now(UTC))
    with open_warehouse(settings) as warehouse:
        is_new = import_ratings(warehouse, source, import_id, ratings)
        kept = imported_ratings(warehouse, import_id, SUMMARY_COLUMNS)
        trains = kept["purpose"].iloc[0] == "train"
        outlook = expectations(*training_size(warehouse), settings.labels.split) if trains else ""
    print(describe_import(kept, settings.scale, import_id, is_new, outlook))


def bootstrap(
    first: FromLog = None,
    last: ToLog = None,
    pairs: Annotated[int, Option(min=1, max=1_000_000, help="How many to draw.")] = 5000,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the prompt and the tokens, and send nothing.")] = False,
) -> None:
    """Have the LLM in [llm] grade pairs from your log, to train without human labels."""
    from relcascade.config.settings import load_settings
    from relcascade.judgments import bootstrap as step
    from relcascade.llm.client import Client
    from relcascade.llm.prompt import llm_settings

    llm = llm_settings(load_settings())
    client = None if dry_run else Client(llm)
    with open_project() as warehouse:
        drawn = step.draw_pairs(warehouse, pairs, first, last)
        print(step.bootstrap(warehouse, client, drawn) if client else step.describe_plan(warehouse, drawn))
    say("To send the requests, leave out --dry-run." if dry_run else "Next, run `relcascade train`.")


def agreement(first: From = None, last: To = None, as_json: Json = False) -> None:
    """Show how often raters agree with each other, and the model with them."""
    from relcascade.judgments.agreement import describe_agreement, rater_agreement

    next_step = "To have people correct the least sure labels, run `relcascade export review --output review.csv`."
    with open_period(first, last) as period:
        show(rater_agreement(period), describe_agreement, as_json, next_step)
