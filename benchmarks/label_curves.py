"""What the label benchmarks share: Home Depot's labels as examples, and one stage trained and scored without Spark."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from tomllib import loads

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.metrics import cohen_kappa_score

from benchmarks.projects import EXAMPLE
from relcascade.config.settings import Settings, load_settings
from relcascade.config.stages import Stage
from relcascade.models.scorer import Scorer
from relcascade.models.text import clean_text, normalize_query
from relcascade.models.tuning.finetune import finetune

_TEST_PAIRS = 2500


def preset_stage(name: str) -> Stage:
    stages = loads((files("relcascade.cli") / "presets/small.toml").read_text())["stages"]
    return Stage.model_validate(next(stage for stage in stages if stage["name"] == name))


def examples_of(queries: pd.Series, products: pd.Series, grades: np.ndarray, size: int) -> pd.DataFrame:
    texts = {"query": normalize_query(pa.array(queries)), "product_text": clean_text(pa.array(products))}
    return pa.table(texts).to_pandas().assign(grade=grades, target=list(np.eye(size)[grades]))


def home_depot(data: Path) -> tuple[Settings, pd.DataFrame, pd.DataFrame]:
    """Returns the example's settings, all the labels, and a fixed sample of truth.parquet to test on."""
    settings, rated = load_settings(EXAMPLE), pd.read_csv(data / "labels.csv", encoding="latin-1")
    truth, scale = pd.read_parquet(data / "truth.parquet").sample(_TEST_PAIRS, random_state=0), settings.scale
    grades = np.digitize(rated["relevance"], scale.cut_points)
    labels = examples_of(rated["search_term"], rated["product_title"], grades, scale.size)
    return settings, labels, examples_of(truth["query"], truth["product_title"], truth["grade"].to_numpy(), scale.size)


@contextmanager
def trained(settings: Settings, stage: Stage, examples: pd.DataFrame) -> Iterator[Scorer]:
    with tempfile.TemporaryDirectory() as work:
        finetune(settings, stage, examples, Path(work, stage.name))
        yield Scorer(Path(work, stage.name))


def probabilities(scorer: Scorer, pairs: pd.DataFrame) -> np.ndarray:
    return scorer.score(pairs["query"].tolist(), pairs["product_text"].tolist()).probabilities


def kappa(grades: np.ndarray, test: pd.DataFrame) -> float:
    return cohen_kappa_score(grades, test["grade"], weights="quadratic")
