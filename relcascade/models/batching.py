"""Groups pairs into batches, and chooses the device that runs them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from relcascade.errors import UserError

if TYPE_CHECKING:
    from relcascade.config.stages import Training

# A CPU is fastest while a batch's activations fit its cache; a GPU needs a large batch to be busy.
BATCH_TOKENS = {"cpu": 1024, "cuda": 16384}
# Attention works on whole, padded prompts. This limit bounds its memory when prompts share nearly all their tokens.
_MAX_PADDED_BUDGETS = 4
# Training sorts this many batches by length at a time. More would save little padding, and make batches less random.
_BATCHES_PER_SORT = 20


def batches(lengths: np.ndarray, budget: int) -> Iterator[np.ndarray]:
    """Yields batches of row numbers, longest rows first. Each has at most `budget` tokens with padding, or one row."""
    order = np.argsort(-lengths, kind="stable")
    start = 0
    while start < len(order):
        size = max(1, budget // int(lengths[order[start]]))
        yield order[start : start + size]
        start += size


def tree_batches(lengths: Sequence[int], shared: Sequence[int], budget: int) -> Iterator[slice]:
    """Cuts sorted prompts into batches of at most `budget` tokens. Tokens `shared` with the prompt before are free."""
    start = tokens = longest = 0
    for row, length in enumerate(lengths):
        tokens, longest = tokens + length - shared[row], max(longest, length)
        if row > start and (tokens > budget or (row + 1 - start) * longest > _MAX_PADDED_BUDGETS * budget):
            yield slice(start, row)
            start, tokens, longest = row, length, length
    if lengths:
        yield slice(start, len(lengths))


def training_batches(lengths: np.ndarray, rows: np.ndarray, training: Training) -> list[np.ndarray]:
    """Lists the batches of every epoch, in a seeded random order. The rows of a batch have similar lengths."""
    rng = np.random.default_rng(training.seed)
    size, plan = training.batch_size, []
    for epoch in range(math.ceil(training.epochs) if len(rows) else 0):
        drawn = rng.permutation(rows)[: math.ceil(len(rows) * (training.epochs - epoch))]
        groups = np.arange(len(drawn)) // (size * _BATCHES_PER_SORT)
        epoch_batches = np.split(drawn[np.lexsort((lengths[drawn], groups))], range(size, len(drawn), size))
        plan += [epoch_batches[number] for number in rng.permutation(len(epoch_batches))]
    return plan


def choose_device(stage: str, needs_gpu: bool, assigned: Sequence[str], visible: int) -> str:
    """A GPU stage gets the GPU that Spark assigned to its task, or the first GPU outside a cluster.

    Any other stage gets the CPU even in a job that has GPUs, so that calibration times it where the daily run uses it.
    """
    if needs_gpu and not visible:
        raise UserError(
            f"Stage '{stage}' is set to run on a GPU, and torch finds none. "
            "Run it on a GPU host, or set its spark.gpus to 0."
        )
    if needs_gpu and assigned:
        # A container that isolates its GPU sees it as number 0, whatever the host calls it.
        return f"cuda:{assigned[0] if visible > 1 else 0}"
    return "cuda:0" if needs_gpu else "cpu"
