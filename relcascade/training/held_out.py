"""Gathers the pairs of the held-out queries, and scores and times the stages on them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from relcascade.cascade.sample import UNLABELLED, Sample
from relcascade.config.data import Split
from relcascade.errors import UserError
from relcascade.models.card import StageModel
from relcascade.scoring.pairs import score_pairs
from relcascade.scoring.probes import REFERENCE_PAIRS, Probe, probe_stages
from relcascade.scoring.stage_models import require_matching_settings, trained_model
from relcascade.tables.working import PAIRS
from relcascade.training.examples import held_out_labels, unlabelled_inputs
from relcascade.warehouse.inputs import label_split
from relcascade.warehouse.store import Warehouse

HELD_OUT = ("fit", "certify")
MIN_LABELS = 20
_MIN_LABELS_IN_A_SPLIT = 50
# A certificate that counts no label gains little from more pairs than this, and every stage must score each of them.
_ENOUGH_PAIRS = 10_000


@dataclass(frozen=True)
class HeldOut:
    inputs: pd.DataFrame  # one row for each of the sample's pairs
    sample: Sample
    models: list[StageModel]
    probes: list[Probe]  # one for each of the models
    llm: str | None  # the LLM that gave the labels, or None if people did

    def rows(self, *splits: str) -> np.ndarray:
        return self.inputs["split"].isin(splits).to_numpy()


def held_out(warehouse: Warehouse, models: Sequence[StageModel] = ()) -> HeldOut:
    """Scores the latest `labels.window` held-out labels with `models`, which default to the latest trained ones.

    If the labels are few and the certificate counts none, it adds pairs of held-out queries from the search log.
    """
    settings = warehouse.settings
    models = list(models) or [trained_model(settings, stage) for stage in settings.stages]
    for model in models:
        require_matching_settings(settings, model)
    inputs, llm = held_out_labels(warehouse, HELD_OUT)
    inputs = inputs.sort_values(["labelled_at", "input_key"]).tail(settings.labels.window).sort_index()
    on_labels = settings.routing.tests_on_labels([model.stage.threshold for model in models])
    _require_enough(inputs, on_labels)
    if not on_labels and len(models) > 1 and len(inputs) < _ENOUGH_PAIRS:
        more = unlabelled_inputs(warehouse, _ENOUGH_PAIRS - len(inputs), HELD_OUT, inputs).assign(grade=UNLABELLED)
        inputs = pd.concat([inputs, more], ignore_index=True) if len(more) else inputs
    if not set(HELD_OUT) <= set(inputs["split"]):
        raise UserError("Too few queries are held out to fit and to certify a policy. Import labels of more queries.")
    queries = pd.factorize(inputs["query"])[0]
    stacked = score_pairs(warehouse, models, inputs)
    timed = inputs.iloc[np.argsort(queries, kind="stable")]  # The daily run also scores pairs grouped by query.
    pairs = list(zip(timed["query"], timed["product_text"], strict=True))
    probes = probe_stages(warehouse.spark, models, REFERENCE_PAIRS, pairs)
    prices = np.array([probe.dollars_per_pair for probe in probes])
    sample = Sample(stacked, inputs["grade"].to_numpy(), queries, prices / prices[-1])
    return HeldOut(inputs, sample, models, probes, llm)


def held_out_under(warehouse: Warehouse, split: Split, queries: pd.Series) -> np.ndarray:
    """Says for each query whether a model that was trained with `split` never saw it."""
    distinct = warehouse.rows(PAIRS, [{"normalized_query": query} for query in queries.unique()])
    unseen = distinct.where(label_split(split).isin(*HELD_OUT)).toArrow()["normalized_query"]
    return queries.isin(unseen.to_pylist()).to_numpy()


def _require_enough(labels: pd.DataFrame, on_labels: bool) -> None:
    if len(labels) < MIN_LABELS or labels["query"].nunique() < 2:
        raise UserError(
            f"The held-out queries have {len(labels)} labelled pairs, and at least {MIN_LABELS} of several queries are "
            "needed. Import labels of more queries, or raise labels.split and train again."
        )
    for split in HELD_OUT if on_labels else ():
        if (count := (labels["split"] == split).sum()) < _MIN_LABELS_IN_A_SPLIT:
            raise UserError(
                f"The '{split}' queries have {count} labelled pairs, and at least {_MIN_LABELS_IN_A_SPLIT} are needed "
                "for routing.margin or the paper's rule. Import more labels, or use the default routing."
            )
