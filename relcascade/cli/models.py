"""Commands that lead from human labels to a release."""

from datetime import UTC, datetime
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


def train(stage: Annotated[list[str] | None, Option(help="Train only this stage. May be repeated.")] = None) -> None:
    """Fine-tune the stages. Run it again to resume."""
    from relcascade.config import load_settings

    settings = load_settings()
    stages = [settings.stage(name) for name in stage] if stage else settings.stages

    from relcascade.models.pretrained import base_config
    from relcascade.steps import train as step
    from relcascade.warehouse.store import open_warehouse

    for each in stages:  # A wrong name in the last stage should not wait for the first to train.
        base_config(each)
    with open_warehouse(settings) as warehouse:
        examples = step.training_examples(warehouse)
    step.train(settings, stages, examples)


def calibrate() -> None:
    """Calibrate the trained stages, choose the routing, and build a release."""
    from relcascade.config import load_settings

    settings = load_settings()

    from relcascade.steps import calibrate as step
    from relcascade.warehouse.store import open_warehouse

    with open_warehouse(settings) as warehouse:
        release = step.calibrate(warehouse)
    print(release.name, release.evaluation, release.policy["thresholds"])
