"""Grading pairs in this process, with the models and policy that a day uses, and without Spark."""

from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from tqdm import tqdm

from relcascade.cascade.policy import Policy
from relcascade.config.settings import load_settings
from relcascade.config.stages import VOTE
from relcascade.errors import UserError
from relcascade.exchange.cells import column_of, text_of
from relcascade.folders import is_url
from relcascade.models.fetch import local_model
from relcascade.models.scorer import Scorer
from relcascade.models.text import MAX_QUERY_CHARACTERS, normalize_query, product_text
from relcascade.release import Release, Releases

_PAIRS_AT_A_TIME = 5000


class Cascade:
    """A release, ready to grade pairs. Each model loads when a pair first reaches it, on the GPU if there is one."""

    def __init__(self, releases: Releases, release: Release) -> None:
        releases.verify(release)
        self.release = release
        self._policy = Policy.model_validate(release.policy)
        self._releases = releases
        self._scorers: dict[int, Scorer] = {}

    def _scorer(self, number: int) -> Scorer:
        if number not in self._scorers:
            stage = self.release.ladder[number]
            device = "cuda:0" if torch.cuda.is_available() and stage.precision != "int8" else "cpu"
            if device != "cpu":  # As on an executor, one model holds the GPU.
                self._scorers.clear()
            location = self._releases.stage_location(self.release, stage.name)
            folder = local_model(location, stage.model_version, stage.precision)
            self._scorers[number] = Scorer(folder, stage.precision, device)
        return self._scorers[number]

    @classmethod
    def load(cls, release: str | Path | None = None) -> Self:
        """Takes a release's folder, a folder of releases for its live one, or the name of one in the current
        project. By default, the current project's live release."""
        if release is None or not (Path(release).is_dir() or Path(release).parent.name):  # A name.
            releases, name = Releases(load_settings().storage.releases), None if release is None else str(release)
        elif Releases(release).names():
            releases, name = Releases(release), None
        else:
            root, name = (
                str(release).rstrip("/") if is_url(str(release)) else Path(release).resolve().as_posix()
            ).rsplit("/", 1)
            releases = Releases(root)
        return cls(releases, releases.load(name))

    def label(
        self, frame: pd.DataFrame, query: str = "query", title: str = "title", progress: bool = False
    ) -> pd.DataFrame:
        """A copy of `frame` with `grade`, `confidence` and `decided_by`. Its own such columns get the prefix `input_`.

        A row that can't be graded has no grade, and `decided_by` says why, as in `rejected:blank_title`.
        """
        template = self.release.template
        fields = {name: _text(frame, title if name == "title" else name) for name in template.fields}
        texts = {"query": normalize_query(_text(frame, query)), "product": product_text(template, fields)}
        pairs = pa.table(texts).to_pandas()
        faults = {
            "rejected:blank_query": pairs["query"] == "",
            "rejected:query_too_long": pairs["query"].str.len() > MAX_QUERY_CHARACTERS,
            "rejected:blank_title": pairs["product"].isna(),
        }
        reasons = np.select(list(faults.values()), list(faults), "")
        distinct = pairs[reasons == ""].drop_duplicates().sort_values(["query", "product"], ignore_index=True)
        labels = pairs.merge(self._decide(distinct, progress), "left", ["query", "product"])
        added = {
            "grade": labels["grade"].astype("Int64").array,
            "confidence": labels["confidence"].array,
            "decided_by": np.where(reasons == "", labels["decided_by"], reasons),
        }
        for name in added:
            frame = _make_room(frame, name)
        return frame.assign(**added)

    def _decide(self, pairs: pd.DataFrame, progress: bool) -> pd.DataFrame:
        def score(number: int, rows: np.ndarray) -> np.ndarray:
            scored = np.empty((len(rows), self.release.scale.size))
            name = self.release.ladder[number].name
            with tqdm(desc=name, total=len(rows), unit="pair", disable=not (progress and len(rows))) as bar:
                for start in range(0, len(rows), _PAIRS_AT_A_TIME):
                    part = pairs.iloc[rows[start : start + _PAIRS_AT_A_TIME]]
                    scores = self._scorer(number).score(part["query"].tolist(), part["product"].tolist(), bar.update)
                    scored[start : start + len(part)] = scores.probabilities
            return scored

        routed = self._policy.run(len(pairs), score)
        names = np.array([*(stage.name for stage in self.release.ladder), VOTE], dtype=object)
        graded = routed.outcome != "unscorable"
        return pairs.assign(
            grade=np.where(graded, routed.grade, np.nan),
            confidence=routed.confidence,
            decided_by=np.where(graded, names[self._policy.exits(routed)], "rejected:unscorable"),
        )


def _text(frame: pd.DataFrame, name: str) -> pa.Array:
    column = column_of(frame, name)
    if column is None:
        raise UserError(
            f"The pairs need exactly one column '{name}'. They have: {', '.join(map(str, frame.columns))}. "
            "Rename it, or name it with `query=` or `title=`."
        )
    return pa.array(text_of(column), pa.string())


def _make_room(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    """In any letter case, since SQL engines would confuse `Grade` with `grade`."""
    taken = {column: f"input_{column}" for column in frame.columns if str(column).lower() == name}
    return _make_room(frame, f"input_{name}").rename(columns=taken) if taken else frame
