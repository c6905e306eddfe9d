"""Trains the plain and the distilled Home Depot models in one project, and scores them on queries that neither saw."""

import tomllib
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from functools import partial
from pathlib import Path
from timeit import timeit

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neighbors import NearestNeighbors

from relcascade.cascade.sample import Sample
from relcascade.config.settings import Settings
from relcascade.daily.extract import extract
from relcascade.judgments.imports import import_ratings
from relcascade.judgments.layouts import RatingFile
from relcascade.judgments.ratings import read_ratings
from relcascade.models.scorer import Scorer
from relcascade.models.text import clean_text, normalize_query
from relcascade.release import Releases
from relcascade.scoring.stage_models import trained_model
from relcascade.tables.working import RUNS
from relcascade.training.calibrate import build_release
from relcascade.training.held_out import held_out, score_pairs
from relcascade.training.train import train
from relcascade.warehouse.inputs import input_key
from relcascade.warehouse.run import new_run_id
from relcascade.warehouse.store import open_warehouse

_EXAMPLES = Path(__file__).parents[1] / "examples" / "homedepot"
_DAY = date(2026, 11, 30)
_RESULTS_FOR_A_QUERY = 12
_TIMED_PAIRS = 512


@dataclass(frozen=True)
class ModelSet:
    held_out: Sample  # queries of labels.csv that no model trained on
    unseen: Sample  # truth.parquet, which was used neither to fit nor to choose anything
    seconds: float  # the largest stage's time for one pair


def _settings(name: str, work: Path) -> Settings:
    data = tomllib.loads((_EXAMPLES / name).read_text())
    data["sources"] = {"results": {"path": "log.parquet"}, "products": {"path": "products.parquet"}}
    return Settings.model_validate(data, context={"folder": work})


def _write_generated_log(labels: pd.DataFrame, work: Path) -> None:
    """Writes a search log to distil on, with the TF-IDF results for the labelled queries among the labelled products.

    We can't use the real log, because its queries are the test queries.
    """
    products = labels.assign(title=[text["title"] for text in labels["text"]]).drop_duplicates("product_id")
    queries = labels["normalized_query"].unique()
    vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3))
    index = NearestNeighbors(n_neighbors=_RESULTS_FOR_A_QUERY, metric="cosine")
    found = index.fit(vectorizer.fit_transform(products["title"])).kneighbors(vectorizer.transform(queries))[1]
    log = {
        "day": _DAY,
        "query": queries.repeat(_RESULTS_FOR_A_QUERY),
        "product_id": products["product_id"].to_numpy()[found.ravel()],
        "position": np.tile(np.arange(_RESULTS_FOR_A_QUERY), len(queries)),
    }
    pd.DataFrame(log).to_parquet(work / "log.parquet")
    products[["product_id", "title"]].to_parquet(work / "products.parquet")


def train_model_sets(data: Path, work: Path) -> dict[str, Settings]:
    """Trains both sets of models. It reuses any in `work` that are up to date."""
    work.mkdir(parents=True, exist_ok=True)
    plain, distilled = _settings("relcascade.toml", work), _settings("distilled.toml", work)
    file = RatingFile(data / "labels.csv")
    import_id, labels = read_ratings(file, plain, datetime.now(UTC))
    with open_warehouse(plain) as warehouse:
        import_ratings(warehouse, file, import_id, labels)
    train(plain, partial(open_warehouse, plain), plain.stages)
    with open_warehouse(plain) as warehouse:
        if warehouse.read(RUNS, day=_DAY).isEmpty():
            _write_generated_log(labels, work)
            releases = Releases(plain.storage.releases)
            release = releases.load(releases.names()[0]) if releases.names() else build_release(warehouse)
            extract(warehouse, release, _DAY, new_run_id())
    train(distilled, partial(open_warehouse, distilled), distilled.stages, distill=True)
    return {"plain": plain, "distilled": distilled}


def time_stages(projects: dict[str, Settings], truth: pd.DataFrame) -> dict[str, np.ndarray]:
    """Seconds for one pair on one core. The stages take turns, so that a busy machine slows them all alike."""
    scorers = [Scorer(trained_model(each, stage).folder) for each in projects.values() for stage in each.stages]
    texts = [truth[column][:_TIMED_PAIRS].tolist() for column in ("query", "product_title")]
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    rounds = [[timeit(partial(scorer.score, *texts), number=1) for scorer in scorers] for _ in range(5)]
    torch.set_num_threads(threads)
    return dict(zip(projects, np.split(np.min(rounds, axis=0) / _TIMED_PAIRS, len(projects)), strict=True))


def score_model_set(settings: Settings, truth: pd.DataFrame, seconds: np.ndarray) -> ModelSet:
    queries = normalize_query(pa.array(truth["query"]))
    texts = pa.table({"normalized_query": queries, "product_text": clean_text(pa.array(truth["product_title"]))})
    with open_warehouse(settings) as warehouse:
        labels = held_out(warehouse)
        keyed = warehouse.spark.createDataFrame(texts).withColumn("input_key", input_key()).toArrow().to_pandas()
        inputs = keyed.rename(columns={"normalized_query": "query"})
        distinct = inputs.drop_duplicates("input_key")
        scored = score_pairs(warehouse, labels.models, distinct)
    rows = pd.Index(distinct["input_key"]).get_indexer(inputs["input_key"])
    numbers = pd.factorize(inputs["query"])[0]
    held = replace(labels.sample, costs=seconds / seconds[-1])
    unseen = replace(held, probabilities=scored[rows], grades=truth["grade"].to_numpy(), queries=numbers)
    return ModelSet(held, unseen, seconds[-1])
