"""Commands that lead from human labels to a release."""

from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def import_labels(
    file: Annotated[
        Path, Argument(help="CSV, TSV, xlsx, JSON Lines or Parquet, with the columns of [labels.columns].")
    ],
    encoding: Annotated[str | None, Option(help="For text that is not UTF-8, UTF-16 or Windows-1252.")] = None,
) -> None:
    """Load human labels."""
    from relcascade.config import load_settings
    from relcascade.exchange.ratings import read_ratings
    from relcascade.steps.human_labels import import_ratings
    from relcascade.warehouse.store import open_warehouse

    settings = load_settings()
    import_id, ratings = read_ratings(file, settings, encoding, datetime.now(UTC))
    with open_warehouse(settings) as warehouse:
        added = import_ratings(warehouse, import_id, ratings)
    counts = ", ".join(
        f"{(ratings['grade'] == grade).sum():,} {name}" for grade, name in enumerate(settings.scale.names)
    )
    summary = f"{len(ratings):,} ratings of {ratings['normalized_query'].nunique():,} queries ({counts})"
    print(f"Imported {summary}." if added else f"Nothing changed: these {summary} were imported before.")


def train(
    stage: Annotated[list[str] | None, Option(help="Train only this stage. May be repeated.")] = None,
    distill: Annotated[
        bool, Option("--distill", help="Teach the cheaper stages with the largest, on past days' pairs.")
    ] = False,
) -> None:
    """Fine-tune the stages. Run it again to resume."""
    from relcascade.config import load_settings

    settings = load_settings()
    stages = [settings.stage(name) for name in stage] if stage else settings.stages

    from relcascade.steps import train as step
    from relcascade.warehouse.store import open_warehouse

    step.train(settings, partial(open_warehouse, settings), stages, distill)


def calibrate(
    promote: Annotated[bool, Option(help="Make the release live, if it passes against the live one.")] = True,
    live_models: Annotated[
        bool, Option("--live-models", help="Use the live release's models, not those last trained.")
    ] = False,
) -> None:
    """Calibrate the trained stages, certify a routing policy, and build a release."""
    from relcascade.config import load_settings
    from relcascade.report.words import describe_release
    from relcascade.steps.calibrate import build_release, promote_if_it_passes
    from relcascade.warehouse.store import open_warehouse

    settings = load_settings()
    with open_warehouse(settings, settings.stages) as warehouse:
        release = build_release(warehouse, live_models)
        print(describe_release(release), flush=True)
        if promote:
            promote_if_it_passes(warehouse, release)
