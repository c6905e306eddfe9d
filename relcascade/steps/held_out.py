"""Every trained stage's probabilities on the held-out labels, from the scorer that production runs."""

import logging
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
from tqdm import tqdm

from relcascade.cascade.policy import answered
from relcascade.cascade.sample import Sample
from relcascade.config import Settings, Stage
from relcascade.errors import UserError
from relcascade.models.card import Card
from relcascade.models.scorer import Scorer, resident_scorer
from relcascade.models.timing import seconds_per_pair
from relcascade.release import ReleasedStage, model_version
from relcascade.steps.cache import cache_horizon, cached_scores, scores_for
from relcascade.steps.human_labels import labelled_inputs
from relcascade.warehouse.lasting import STAGE_SCORES
from relcascade.warehouse.store import Warehouse

log = logging.getLogger(__name__)

MIN_PAIRS = 50
_SLICE_ROWS = 2048


@dataclass(frozen=True)
class HeldOut:
    inputs: pd.DataFrame  # one row for each of the sample's pairs
    sample: Sample
    stages: list[ReleasedStage]

    @property
    def costs(self) -> np.ndarray:
        return np.array([stage.relative_cost for stage in self.stages])

    def split(self, name: str) -> Sample:
        return self.sample.take(self.inputs["split"].to_numpy() == name)


def trained_folder(settings: Settings, stage: Stage) -> Path:
    """The stage's model, once it is known to be trained for today's template, scale and split."""
    folder = Path(settings.storage.models, stage.name)
    if not Card.exists(folder):
        raise UserError(f"Stage '{stage.name}' has no trained model in {folder}. Run `relcascade train`.")
    card = Card.load(folder)
    for section, trained, current in (
        ("template", card.template, settings.template),
        ("scale", card.scale, settings.scale),
        ("labels.split", card.split, settings.labels.split),
    ):
        if trained != current:
            raise UserError(
                f"Stage '{stage.name}' was trained with another [{section}] than that of the settings. "
                "Restore it, or run `relcascade train`."
            )
    return folder


def held_out(warehouse: Warehouse) -> HeldOut:
    settings = warehouse.settings
    folders = [trained_folder(settings, stage) for stage in settings.stages]
    inputs = labelled_inputs(warehouse, "fit", "certify")
    for split in ("fit", "certify"):
        if (count := (inputs["split"] == split).sum()) < MIN_PAIRS:
            raise UserError(
                f"The '{split}' queries have {count} labelled pairs, and calibration needs {MIN_PAIRS}. "
                f"Import more labels, or raise labels.split.{split} and train again."
            )
    timed = inputs.sort_values("query", kind="stable")  # A day's pairs come query by query.
    measured, probabilities = [], []
    for stage, folder in zip(settings.stages, folders, strict=True):
        version = model_version(folder, stage.scoring_precision)
        scorer = resident_scorer(folder, stage.scoring_precision, stage)
        probabilities.append(_probabilities(warehouse, stage, version, scorer, inputs))
        measured.append((version, seconds_per_pair(scorer, timed["query"].tolist(), timed["product_text"].tolist())))
    stages = [
        ReleasedStage(
            name=stage.name,
            model_version=version,
            precision=stage.scoring_precision,
            seconds_per_pair=seconds,
            relative_cost=seconds / measured[-1][1],
        )
        for stage, (version, seconds) in zip(settings.stages, measured, strict=True)
    ]
    stacked = np.stack(probabilities, axis=1).astype(float)
    return HeldOut(inputs, Sample(stacked, inputs["grade"].to_numpy(), pd.factorize(inputs["query"])[0]), stages)


def _probabilities(
    warehouse: Warehouse, stage: Stage, version: str, scorer: Scorer, inputs: pd.DataFrame
) -> np.ndarray:
    """From `stage_scores` where it has them. The rest are scored here and added to it."""
    keys = warehouse.rows(STAGE_SCORES, ({"input_key": key} for key in inputs["input_key"]))
    cached = scores_for(keys, cached_scores(warehouse, version, cache_horizon(warehouse)))
    known = dict(cached.select("input_key", "probabilities").toArrow().to_pandas().to_numpy())
    missing = inputs[~inputs["input_key"].isin(known)]
    rows = []
    for start in tqdm(range(0, len(missing), _SLICE_ROWS), stage.name, disable=None if len(missing) else True):
        part = missing[start : start + _SLICE_ROWS]
        began = time.perf_counter()
        scores = scorer.score(part["query"].tolist(), part["product_text"].tolist())
        if not answered(scores.probabilities).all():
            raise UserError(
                f"Stage '{stage.name}' gives NaN probabilities in {stage.scoring_precision}, as for the query "
                f"{part['query'].iloc[answered(scores.probabilities).argmin()]!r}. Set its precision to float32."
            )
        known.update(zip(part["input_key"], scores.probabilities, strict=True))
        shared = {
            "model_version": version,
            "seconds": (time.perf_counter() - began) / len(part),
            "run_id": "calibration",
            "scored_at": datetime.now(UTC),
        }
        rows += [
            {"input_key": key, "probabilities": known[key], "truncated": truncated, **shared}
            for key, truncated in zip(part["input_key"], scores.truncated.tolist(), strict=True)
        ]
    if rows:
        warehouse.append(STAGE_SCORES, warehouse.rows(STAGE_SCORES, rows))
    log.info("Stage %s: %s held-out pairs, %s scored", stage.name, f"{len(inputs):,}", f"{len(rows):,}")
    return np.stack([known[key] for key in inputs["input_key"]])
