"""Commands for people's ratings."""

from datetime import UTC, date, datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from relcascade.cli.options import Encoding, From, Json, To, day_option, open_period, show


class Purpose(StrEnum):
    train = "train"
    audit = "audit"
    override = "override"


class Layout(StrEnum):
    table = "table"
    quepid = "quepid"
    qrels = "qrels"
    json = "json"


_EFFECTS = {
    "train": "",
    "audit": " `relcascade agreement` sets the model beside the raters.",
    "override": " They hold for every later run. To bring them into a published day, run it again.",
}


def _mapping(entries: list[str] | None, option: str) -> dict[str, str]:
    if bad := [entry for entry in entries or () if "=" not in entry]:
        raise BadParameter(f"{bad[0]!r} needs the form A=B.", param_hint=option)
    return {left.strip(): right.strip() for left, right in (entry.split("=", 1) for entry in entries or ())}


def import_labels(
    file: Annotated[Path, Argument(help="CSV, TSV, xlsx, JSON Lines, Parquet, TREC qrels, or JSON.")],
    purpose: Annotated[Purpose | None, Option(help="Default: train. An exported sheet knows its own.")] = None,
    first: Annotated[date | None, day_option("--from", "The first day that your own audit was drawn from.")] = None,
    last: Annotated[date | None, day_option("--to", "The last such day.")] = None,
    layout: Annotated[Layout | None, Option(help="Default: qrels or json by the file's ending, else table.")] = None,
    column: Annotated[list[str] | None, Option(metavar="OURS=THEIRS", help="Over [labels.columns].")] = None,
    grade: Annotated[list[str] | None, Option(metavar="THEIRS=OURS", help="For a file on another scale.")] = None,
    queries: Annotated[Path | None, Option(help="The queries' text, where FILE has only their ids.")] = None,
    locale: Annotated[str | None, Option(help="The locale of every row.")] = None,
    encoding: Encoding = None,
    skip_unknown: Annotated[
        bool, Option("--skip-unknown", help="Leave out products that have no title anywhere.")
    ] = False,
    undo: Annotated[bool, Option("--undo", help="Remove the latest import of FILE, or the one with that id.")] = False,
) -> None:
    """Load people's ratings: for training, as an audit, or as overrides."""
    from relcascade.config.settings import load_settings
    from relcascade.exchange.layouts import RatingFile
    from relcascade.exchange.ratings import read_ratings
    from relcascade.exchange.sheets import Draw
    from relcascade.steps.imports import import_ratings, undo_import
    from relcascade.warehouse.store import open_warehouse

    settings = load_settings()
    if undo:
        with open_warehouse(settings) as warehouse:
            undone = undo_import(warehouse, str(file))
        print(f"Removed import {undone['import_id']}: {undone['count']:,} ratings for {undone['purpose']}.")
        return
    draw = Draw((purpose or Purpose.train).value, first, last) if purpose or first or last else None
    mappings = _mapping(column, "--column"), _mapping(grade, "--grade")
    source = RatingFile(file, layout, encoding, *mappings, queries, locale, draw, skip_unknown)
    import_id, ratings = read_ratings(source, settings, datetime.now(UTC))
    with open_warehouse(settings) as warehouse:
        added = import_ratings(warehouse, source, import_id, ratings)
    counts = ", ".join(f"{(ratings['grade'] == each).sum():,} {name}" for each, name in enumerate(settings.scale.names))
    used_for = ratings["purpose"].iloc[0]
    summary = f"{len(ratings):,} ratings of {ratings['normalized_query'].nunique():,} queries ({counts})"
    print(
        f"Imported {summary} for {used_for}, as {import_id}.{_EFFECTS[used_for]}"
        if added
        else f"Nothing changed: these {summary} were imported before, as {import_id}."
    )


def agreement(first: From = None, last: To = None, as_json: Json = False) -> None:
    """Show how often raters agree with each other, and the model with them."""
    from relcascade.report.answers import describe_agreement
    from relcascade.steps.agreement import rater_agreement

    with open_period(first, last) as period:
        show(rater_agreement(period), describe_agreement, as_json)
