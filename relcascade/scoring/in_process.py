"""Grading pairs in this process without Spark, using the same models and routing policy as the daily job."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from tqdm import tqdm

from relcascade.cascade.policy import Policy
from relcascade.config.settings import load_settings
from relcascade.config.stages import VOTE
from relcascade.errors import UserError
from relcascade.folders import is_url
from relcascade.formats.reading import text_of
from relcascade.models.text import normalize_query, product_text, query_rejections
from relcascade.release import Release, Releases
from relcascade.scoring.memory import ScoreMemory, pair_keys

if TYPE_CHECKING:
    from relcascade.models.scorer import Scorer

_PAIRS_AT_A_TIME = 5000
# A fast pass keeps the batch in hand on its model, and torch's choice of kernels is global, so threads take turns.
_ONE_AT_A_TIME = threading.Lock()
_INPUT = ["normalized_query", "product_text"]


class Cascade:
    """A release, ready to grade pairs. Each model loads when a new pair first reaches it, on the GPU if there is one.

    Scores are remembered on this host unless `cache` is false. With `progress`, each model shows a progress bar.
    """

    def __init__(self, releases: Releases, release: Release, cache: bool = True, progress: bool = False) -> None:
        self.release, self._progress = release, progress
        self._policy = Policy.model_validate(release.policy)
        self._releases, self._is_verified = releases, False
        self._scorers: dict[int, Scorer] = {}
        self._memories = [ScoreMemory(stage.model_version) if cache else None for stage in release.trained_stages]

    def _scorer(self, number: int) -> "Scorer":
        """Loading torch and checking the weights take seconds, so both wait until a pair needs a model."""
        from relcascade.models.batching import choose_device
        from relcascade.models.fetch import local_model
        from relcascade.models.scorer import Scorer, working_gpus

        if not self._is_verified:
            self._releases.verify(self.release)
            self._is_verified = True
        if number not in self._scorers:
            stage, gpus = self.release.trained_stages[number], working_gpus()
            device = choose_device(stage.name, gpus > 0 and stage.precision != "int8", (), gpus)
            location = self._releases.stage_location(self.release, stage.name)
            folder = local_model(location, stage.model_version, stage.precision)
            self._scorers[number] = Scorer(folder, stage.precision, device)
        return self._scorers[number]

    def _score(self, number: int, pairs: pd.DataFrame, progress: Callable[[int], object]) -> np.ndarray:
        """Models stay loaded between calls, unless one needs the memory that the others hold."""
        import torch

        texts = pairs["normalized_query"].tolist(), pairs["product_text"].tolist()
        with _ONE_AT_A_TIME:
            try:
                return self._scorer(number).score(*texts, progress).probabilities
            except UserError as error:
                if not (isinstance(error.__cause__, torch.OutOfMemoryError) and set(self._scorers) - {number}):
                    raise
            self._scorers.clear()
            return self._scorer(number).score(*texts, progress).probabilities

    @classmethod
    def load(cls, release: str | Path | None = None, *, cache: bool = True, progress: bool = False) -> Self:
        """Loads a release by its folder or its name, or the live one in a folder of releases or the current project."""
        if release is None or not (Path(release).is_dir() or Path(release).parent.name):  # It is not a path.
            releases, name = Releases(load_settings().storage.releases), None if release is None else str(release)
        elif Releases(release).names():
            releases, name = Releases(release), None
        else:
            location = str(release).rstrip("/") if is_url(str(release)) else Path(release).resolve().as_posix()
            root, name = location.rsplit("/", 1)
            releases = Releases(root)
        return cls(releases, releases.load(name), cache, progress)

    def label(
        self,
        frame: pd.DataFrame,
        query: str = "query",
        title: str = "title",
        progress: bool = False,
        probabilities: bool = False,
    ) -> pd.DataFrame:
        """Returns a copy of `frame` with `grade` (a number from 0), `grade_name`, `confidence` and `decided_by`.

        Input columns with those names get the prefix `input_`. If a row can't be graded, its grade is missing and
        `decided_by` gives the reason, as in `rejected:blank_title`. With `probabilities`, a column of that name holds
        an array with the calibrated chance of each grade.
        """
        template = self.release.template
        queries = normalize_query(pa.array(text_of(frame, query), pa.string()))
        fields = {f: pa.array(text_of(frame, title if f == "title" else f), pa.string()) for f in template.fields}
        pairs = pa.table([queries, product_text(template, fields)], _INPUT).to_pandas()
        rules = query_rejections(pairs["normalized_query"].str.len()) | {"blank_title": pairs["product_text"].isna()}
        reasons = np.select(list(rules.values()), [f"rejected:{reason}" for reason in rules], "")
        labels = pairs.merge(self.decide(pairs[reasons == ""], progress), "left", _INPUT)
        added = {
            "grade": labels["grade"].astype("Int64").array,
            "grade_name": labels["grade"].map(dict(enumerate(self.release.scale.names))).astype("string").array,
            "confidence": labels["confidence"].array,
            "decided_by": np.where(reasons == "", labels["decided_by"], reasons),
        }
        if probabilities:
            added["probabilities"] = labels["probabilities"].where(labels["grade"].notna(), None).array
        for name in added:
            frame = _rename_clashes(frame, name)
        return frame.assign(**added)

    def _probabilities(self, number: int, pairs: pd.DataFrame, progress: bool) -> np.ndarray:
        """Scores are remembered a chunk at a time, so an interrupted call loses little."""
        memory, size = self._memories[number], self.release.scale.size
        keys = pair_keys(pairs["normalized_query"], pairs["product_text"])
        scored = memory.recall(keys, size) if memory else np.full((len(pairs), size), np.nan)
        new, name = np.flatnonzero(np.isnan(scored[:, 0])), self.release.trained_stages[number].name
        with tqdm(desc=name, total=len(new), unit="pair", disable=not (progress and len(new))) as bar:
            for start in range(0, len(new), _PAIRS_AT_A_TIME):
                rows = new[start : start + _PAIRS_AT_A_TIME]
                scored[rows] = self._score(number, pairs.iloc[rows], bar.update)
                if memory:
                    memory.remember([keys[row] for row in rows], scored[rows])
        return scored

    def decide(self, pairs: pd.DataFrame, progress: bool = False) -> pd.DataFrame:
        """One row for each distinct `normalized_query` and `product_text`, with its label. Users call `label`."""
        pairs = pairs[_INPUT].drop_duplicates().sort_values(_INPUT, ignore_index=True)

        def score(number: int, rows: np.ndarray) -> np.ndarray:
            return self._probabilities(number, pairs.iloc[rows], progress or self._progress)

        routed = self._policy.run(len(pairs), score)
        names = np.array([*(stage.name for stage in self.release.trained_stages), VOTE], dtype=object)
        graded = routed.outcome != "unscorable"
        return pairs.assign(
            grade=np.where(graded, routed.grade, np.nan),
            confidence=routed.confidence,
            probabilities=pd.Series(list(routed.calibrated.astype(np.float32)), dtype=object),
            decided_by=np.where(graded, names[self._policy.exits(routed)], "rejected:unscorable"),
        )


def _rename_clashes(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    """Prefixes columns called `name` in any letter case, since SQL engines would confuse `Grade` with `grade`."""
    taken = {column: f"input_{column}" for column in frame.columns if str(column).lower() == name}
    return _rename_clashes(frame, f"input_{name}").rename(columns=taken) if taken else frame
