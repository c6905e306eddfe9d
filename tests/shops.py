"""Fixtures for whole days: tiny models, and projects around them."""

import json
from datetime import UTC, datetime

import pandas as pd
import pytest

from relcascade.config.stages import Stage
from relcascade.judgments.imports import import_ratings
from relcascade.judgments.layouts import RatingFile
from relcascade.judgments.ratings import read_ratings
from relcascade.tables.published import PUBLISHED
from tests.kit import add_release, colour_examples, make_settings, poison, tiny_model

ARCHITECTURES = {"encoder": "bert", "middle": "gemma", "large": "llama"}
OWN_WORK = ("run_id", "published_at", "pairs_scored", "pairs_cached", "seconds", "cost")


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    from relcascade.models.tuning.finetune import finetune

    folder = tmp_path_factory.mktemp("models")
    for name, architecture in ARCHITECTURES.items():
        stage = Stage(name=name, model=tiny_model(folder / architecture, architecture), max_length=32)
        finetune(make_settings(folder), stage, colour_examples(), folder / name)
        poison(folder / name)
    return {name: folder / name for name in ARCHITECTURES}


class Shop:
    """A project over Parquet sources, with a release whose stages each accept about half of their inputs."""

    def __init__(self, folder, models, new_warehouse, spy_log, **sections):
        self.folder, self.models, self._spy_log = folder, models, spy_log
        results = {"path": "log.parquet", "columns": {"ranker": "ranker"}}
        sources = {"results": results, "products": {"path": "products.parquet"}}
        stages = [{"name": name, "model": "unused"} for name in models]
        self.settings = make_settings(folder, **{"sources": sources, "stages": stages} | sections)
        self.warehouse = new_warehouse(self.settings)
        self.seen()

    def write(self, log, titles, *more_columns):
        columns = ["day", "ranker", "query", "product_id", "position", *more_columns]
        pd.DataFrame(log, columns=columns).to_parquet(self.folder / "log.parquet")
        pd.DataFrame(titles.items(), columns=["product_id", "title"]).to_parquet(self.folder / "products.parquet")

    def release(self, **options):
        return add_release(self.settings, self.models, **options)

    def load(self, path, **options):
        file = RatingFile(path, **options)
        return import_ratings(self.warehouse, file, *read_ratings(file, self.settings, datetime.now(UTC)))

    def table(self, table, **where):
        return self.warehouse.read(table, **where).toArrow().to_pandas()

    def snapshot(self, day, ignored=OWN_WORK):
        """Each published table's rows of a day, in a form that compares exactly. By default, without the columns
        that count the run's own work."""
        frames = {
            table.name: self.table(table, day=day).drop(columns=list(ignored), errors="ignore") for table in PUBLISHED
        }
        return {name: sorted(frame.astype(str).itertuples(index=False, name=None)) for name, frame in frames.items()}

    def seen(self):
        """By stage, the rows that reached its model since the last call. Also sets `loads`."""
        events = [json.loads(line) for line in self._spy_log.read_text().splitlines()] if self._spy_log.exists() else []
        self._spy_log.unlink(missing_ok=True)
        self.loads = [(event["stage"], event["pid"]) for event in events if event["rows"] is None]
        return {
            name: sorted(tuple(row) for event in events if event["stage"] == name for row in event["rows"] or ())
            for name in self.models
        }


@pytest.fixture(scope="session")
def new_shop(tmp_path_factory, models, new_warehouse, spy_log):
    return lambda **sections: Shop(tmp_path_factory.mktemp("shop"), models, new_warehouse, spy_log, **sections)
