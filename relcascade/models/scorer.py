"""The one scoring path: Spark's UDFs and calibration both call it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import transformers
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from relcascade.config import Precision
from relcascade.models.batching import BATCH_TOKENS, batches, choose_device
from relcascade.models.card import Card, StageModel
from relcascade.models.tokens import PairTokenizer


def quiet_transformers() -> None:
    """A new head is intended, so the report about it is noise, as is a bar for each load."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


@dataclass(frozen=True)
class Scores:
    probabilities: np.ndarray  # (pairs, grades), float32; a row of NaN where the model gave no answer
    truncated: np.ndarray


class Scorer:
    def __init__(
        self, folder: Path, precision: Precision = "float32", device: str = "cpu", batch_tokens: int | None = None
    ) -> None:
        quiet_transformers()
        card = Card.load(folder)
        self._device = torch.device(device)
        self._budget = batch_tokens or BATCH_TOKENS[self._device.type]
        self._model = AutoModelForSequenceClassification.from_pretrained(
            folder, dtype=getattr(torch, precision), device_map=self._device
        ).eval()
        tokenizer = AutoTokenizer.from_pretrained(folder)
        self._pairs = PairTokenizer(tokenizer, self._model.config, card.template, card.max_length, card.match_marks)

    @torch.inference_mode()
    def score(self, queries: Sequence[str], products: Sequence[str]) -> Scores:
        """Takes normalized queries and filled product templates, as `models.text` makes them."""
        encoded = self._pairs.encode(queries, products)
        lengths = np.array([len(tokens.ids) for tokens in encoded], dtype=int)
        fitting = np.flatnonzero(lengths <= self._pairs.longest)
        groups = [fitting[batch] for batch in batches(lengths[fitting], self._budget)]
        outputs = []
        for rows in groups:
            inputs = self._pairs.pad([encoded[row] for row in rows])
            outputs.append(self._model(**{k: v.to(self._device) for k, v in inputs.items()}).logits)
        probabilities = np.full((len(encoded), self._model.config.num_labels), np.nan, dtype=np.float32)
        if groups:
            logits = torch.cat(outputs).float()
            logits[~logits.isfinite().all(dim=1)] = torch.nan
            probabilities[np.concatenate(groups)] = logits.softmax(dim=1).cpu().numpy()
        return Scores(probabilities, np.array([tokens.truncated for tokens in encoded], dtype=bool))


_resident: dict[tuple[object, ...], Scorer] = {}


def resident_scorer(model: StageModel, gpus: Sequence[str] = ()) -> Scorer:
    """The process's scorer, loaded once. Asking for another frees the last, so one model holds the GPU."""
    resources = model.stage.spark
    device = choose_device(model.stage.name, bool(resources.gpus), gpus, torch.cuda.device_count())
    key = (model.version, device, resources.batch_tokens)
    if key not in _resident:
        _resident.clear()
        _resident[key] = Scorer(model.folder, model.precision, device, resources.batch_tokens)
    return _resident[key]
