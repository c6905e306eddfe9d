"""Scores pairs with one stage's model. Spark's UDFs, calibration and `relcascade label` all use this scorer."""

from __future__ import annotations

import gc
import json
import logging
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
import transformers
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from relcascade.errors import UserError
from relcascade.models import CARD_FILE
from relcascade.models.batching import BATCH_TOKENS, choose_device
from relcascade.models.forward import Plain, fast_pass
from relcascade.models.linear import Int8Linear, pack_linears, replace_linears
from relcascade.models.tokens import PairTokenizer, Tokens

if TYPE_CHECKING:
    from relcascade.config.stages import Precision
    from relcascade.models.card import StageModel

log = logging.getLogger(__name__)

# A fast pass is checked on these pairs. They share a query, the start of a title or nothing, and they need padding.
_CHECK_PAIRS = [
    ("red sofa", "large red sofa, modern"),
    ("red sofa", "large blue desk " * 12),
    ("kettle", "simple kettle repair kit"),
]
# Rounding alone may move a logit by this share of the largest logit.
_TOLERANCE = {torch.float32: 1e-3, torch.float16: 0.03, torch.bfloat16: 0.1}
# More failures than this point to a broken model or device, not to bad pairs, so the task fails and is retried.
_MAX_FAILURES_IN_A_ROW = 100
_MEMORY_ADVICE = "Give it a larger GPU, or a whole one with spark.gpus = 1."
# cuDNN's attention builds a plan for each new input shape, and nearly every batch has a new shape.
_without_cudnn_attention = sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])


def quiet_transformers() -> None:
    """Hides the progress bar of each load, and the warning about a new head, which we add on purpose."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


def working_gpus() -> int:
    """torch may count GPUs that it can't use: those whose driver is too old for it, and cards that it has dropped."""
    if not torch.cuda.is_available():
        return 0
    built_for = [int(number) for number in re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))]
    major, minor = torch.cuda.get_device_capability(0)
    return torch.cuda.device_count() if 10 * major + minor >= min(built_for, default=0) else 0


def float_type(precision: Precision) -> torch.dtype:
    return torch.float32 if precision == "int8" else getattr(torch, precision)


@dataclass(frozen=True)
class Scores:
    probabilities: np.ndarray  # (pairs, grades), float32; a row of NaN where the model gave no answer
    truncated: np.ndarray


class Scorer:
    """Uses a fast forward pass only if it matches the plain one on a few pairs, with this machine and these weights."""

    def __init__(
        self, folder: Path, precision: Precision = "float32", device: str = "cpu", batch_tokens: int | None = None
    ) -> None:
        quiet_transformers()
        card = json.loads((folder / CARD_FILE).read_bytes())  # `Card` needs pydantic, which a GPU host may lack.
        self._name, self._device = folder.name, device
        self.budget = batch_tokens or BATCH_TOKENS[torch.device(device).type]
        model = _load(folder, precision, device)
        self._grades = model.config.num_labels
        tokenizer = AutoTokenizer.from_pretrained(folder)
        self.pairs = PairTokenizer(
            tokenizer, model.config, card["template"]["prompt"], card["max_length"], card["match_marks"]
        )
        self.forward = Plain(model, self.pairs)
        if fast := fast_pass(model.config):
            try:
                self.forward = self._verified_fast_pass(fast, model, precision)
            except Exception as error:  # Fast passes rely on internals that a new torch or transformers may change.
                log.warning("Stage %s uses the plain forward pass, because the fast one failed: %s", self._name, error)
                fast = None
            if not fast:
                del self.forward, model  # We free the patched model first, because two copies may not fit on the GPU.
                model = _load(folder, precision, device)
                self.forward = Plain(model, self.pairs)
        if precision == "int8":  # This comes after the check, which its rounding would fail.
            replace_linears(model.base_model, Int8Linear)

    @torch.inference_mode()
    @_without_cudnn_attention
    def _verified_fast_pass(self, fast: type[Plain], model: torch.nn.Module, precision: Precision) -> Plain:
        sample = self.pairs.encode(*zip(*_CHECK_PAIRS, strict=True))
        expected = self.forward.logits(sample).float()
        forward = fast(model, self.pairs)
        if precision != "int8":
            pack_linears(model)
        allowed = _TOLERANCE[model.dtype] * max(1, expected.nan_to_num().abs().max().item())
        torch.testing.assert_close(forward.logits(sample).float(), expected, rtol=0, atol=allowed, equal_nan=True)
        return forward

    @torch.inference_mode()
    @_without_cudnn_attention
    def score(
        self, queries: Sequence[str], products: Sequence[str], progress: Callable[[int], object] = lambda pairs: None
    ) -> Scores:
        """Takes normalized queries and filled product templates, as `models.text` makes them."""
        encoded = self.pairs.encode(queries, products)
        probabilities = np.full((len(encoded), self._grades), np.nan, dtype=np.float32)
        if scorable := [row for row, tokens in enumerate(encoded) if len(tokens.ids) <= self.pairs.max_positions]:
            rows, outputs = [], []
            for batch, output in self._batch_logits(encoded, np.array(scorable)):
                rows.append(batch)
                outputs.append(output)
                progress(len(batch))
            logits = torch.cat(outputs).cpu()  # This is the only place where we wait for the GPU.
            logits[~logits.isfinite().all(dim=1)] = torch.nan
            probabilities[np.concatenate(rows)] = logits.softmax(dim=1).numpy()
        return Scores(probabilities, np.array([tokens.truncated for tokens in encoded], dtype=bool))

    def _batch_logits(self, encoded: list[Tokens], rows: np.ndarray) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
        """Halves the batch size when memory runs out. Bisects a batch that raises, and gives the bad pair NaN."""

        def plan(rows: np.ndarray) -> deque[np.ndarray]:
            return deque(rows[batch] for batch in self.forward.batches([encoded[row] for row in rows], self.budget))

        waiting, failures = plan(rows), 0
        while waiting:
            batch = [encoded[row] for row in waiting[0]]
            try:
                logits = self.forward.logits(batch)
            except torch.OutOfMemoryError as error:
                if len(batch) == 1:
                    fault = f"Stage '{self._name}' runs out of GPU memory on a single pair."
                    raise UserError(f"{fault} {_MEMORY_ADVICE}") from error
                self.budget = min(self.budget, sum(len(tokens.ids) for tokens in batch)) // 2
                log.warning("Stage %s ran out of memory, and now uses batches of %d tokens", self._name, self.budget)
                waiting = plan(np.concatenate(waiting))
            except (RuntimeError, IndexError, ValueError) as error:
                failed = waiting.popleft()
                if len(failed) > 1:
                    waiting.extendleft(np.array_split(failed, 2))
                    continue
                if (failures := failures + 1) > _MAX_FAILURES_IN_A_ROW:
                    raise
                log.warning("Stage %s can't score a pair: %r", self._name, error)
                yield failed, torch.full((1, self._grades), torch.nan, device=self._device)
            else:
                failures = 0
                yield waiting.popleft(), logits.float()


def _load(folder: Path, precision: Precision, device: str) -> torch.nn.Module:
    if precision == "bfloat16" and device != "cpu" and torch.cuda.get_device_capability(device) < (8, 0):
        log.warning("This GPU emulates bfloat16, which is slow. Set the precision of stage %s to float16.", folder.name)
    try:
        # By default, transformers would fetch kernels from the Hugging Face Hub for a GPU, and run their code.
        model = AutoModelForSequenceClassification.from_pretrained(
            folder, dtype=float_type(precision), device_map=device, use_kernels=False
        )
    except torch.OutOfMemoryError as error:
        raise UserError(f"Stage '{folder.name}' does not fit the GPU's free memory. {_MEMORY_ADVICE}") from error
    return model.eval()


_resident: dict[tuple[object, ...], Scorer] = {}


def resident_scorer(model: StageModel, gpus: Sequence[str] = ()) -> Scorer:
    """Loads a scorer once in each process. Loading another frees the one before, so only one model is on the GPU."""
    resources = model.stage.spark
    device = choose_device(model.stage.name, bool(resources.gpus), gpus, working_gpus())
    key = (model.version, device, resources.batch_tokens)
    if key not in _resident:
        _resident.clear()
        gc.collect()  # A fast pass's hooks refer to their model in a cycle.
        _resident[key] = Scorer(model.folder, model.precision, device, resources.batch_tokens)
    return _resident[key]
