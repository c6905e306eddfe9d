"""Builds Home Depot projects with `import`, `train` and `calibrate`, and scores their stages on truth.parquet."""

import os
import subprocess
from dataclasses import dataclass, replace
from functools import partial
from importlib.resources import files
from pathlib import Path
from timeit import timeit

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from benchmarks.processes import RELCASCADE
from benchmarks.projects import home_depot_settings
from relcascade.cascade.policy import Policy
from relcascade.cascade.sample import Sample
from relcascade.config.settings import ENVIRONMENT_VARIABLE, FILE_NAME, Settings, load_settings
from relcascade.models.scorer import Scorer
from relcascade.models.text import clean_text, normalize_query
from relcascade.release import Releases
from relcascade.scoring.pairs import score_pairs
from relcascade.scoring.stage_models import trained_model
from relcascade.training.held_out import held_out
from relcascade.warehouse.inputs import input_key, label_split
from relcascade.warehouse.store import open_warehouse

# The number of labels for each project, where None is all. Every project but `plain` has the `small` preset's stages.
PROJECTS = {"plain": None, "default": None, "8000": 8000}
_TIMED_PAIRS = 512


@dataclass(frozen=True)
class ModelSet:
    held_out: Sample  # the pairs that `calibrate` used
    unseen: Sample  # truth.parquet, whose human grades were used neither to fit nor to choose anything
    undistilled: np.ndarray  # true for its pairs of held-out queries, which distilling never sees even without a label
    released: Policy  # the policy that `calibrate` chose
    seconds: float  # the largest stage's time for one pair


def build_project(data: Path, folder: Path, labels: int | None) -> Settings:
    """Runs the commands, unless the folder has a release already. `labels` takes that many, by whole queries."""
    folder.mkdir(parents=True, exist_ok=True)
    text, plain = home_depot_settings(data), folder.name == "plain"
    preset = (files("relcascade.cli") / "presets/small.toml").read_text()
    (path := folder / FILE_NAME).write_text(text if plain else text.partition("[[stages]]")[0] + preset)
    settings = load_settings(path)
    if not Releases(settings.storage.releases).live_name():
        rated = pd.read_csv(data / "labels.csv", encoding="latin-1")
        queries = rated["search_term"].drop_duplicates().sample(frac=1, random_state=0)
        rated.set_index("search_term").loc[queries][:labels].to_csv(folder / "labels.csv", encoding="latin-1")
        for command in (["import", "labels.csv"], ["train", *["--no-distill"] * plain], ["calibrate"]):
            environment = os.environ | {ENVIRONMENT_VARIABLE: str(path)}
            subprocess.run([RELCASCADE, *command], cwd=folder, env=environment, check=True)
    return settings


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
        keys = {"input_key": input_key(), "split": label_split(settings.labels.split)}
        keyed = warehouse.spark.createDataFrame(texts).withColumns(keys).toArrow().to_pandas()
        inputs = keyed.rename(columns={"normalized_query": "query"})
        distinct = inputs.drop_duplicates("input_key")
        scored = score_pairs(warehouse, labels.models, distinct)
    rows = pd.Index(distinct["input_key"]).get_indexer(inputs["input_key"])
    numbers = pd.factorize(inputs["query"])[0]
    held = replace(labels.sample, costs=seconds / seconds[-1])
    unseen = replace(held, probabilities=scored[rows], grades=truth["grade"].to_numpy(), queries=numbers)
    released = Policy.model_validate(Releases(settings.storage.releases).load().policy)
    return ModelSet(held, unseen, inputs["split"].to_numpy() != "train", released, seconds[-1])
