"""Which pairs run together, and on what device."""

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
# Attention sees each prompt whole and padded. This bounds its memory where prompts are nearly all prefix.
_UNSHARED_BUDGETS = 4
# More would save little padding, and would make a batch of pairs that are alike.
_BATCHES_SORTED_TOGETHER = 20


def batches(lengths: np.ndarray, budget: int) -> Iterator[np.ndarray]:
    """Row numbers, longest rows first, cut so that rows times padded length stays within the budget.

    A row longer than the budget runs alone.
    """
    order = np.argsort(-lengths, kind="stable")
    start = 0
    while start < len(order):
        size = max(1, budget // int(lengths[order[start]]))
        yield order[start : start + size]
        start += size


def tree_batches(lengths: Sequence[int], shared: Sequence[int], budget: int) -> Iterator[slice]:
    """Runs of prompts whose tokens stay within the budget, not counting those `shared` with the prompt before."""
    start = tokens = longest = 0
    for row, length in enumerate(lengths):
        tokens, longest = tokens + length - shared[row], max(longest, length)
        if row > start and (tokens > budget or (row + 1 - start) * longest > _UNSHARED_BUDGETS * budget):
            yield slice(start, row)
            start, tokens, longest = row, length, length
    if lengths:
        yield slice(start, len(lengths))


def training_batches(lengths: np.ndarray, rows: np.ndarray, training: Training) -> list[np.ndarray]:
    """Every epoch's batches of `rows`, in a seeded random order, each of rows of about one length."""
    rng = np.random.default_rng(training.seed)
    size, plan = training.batch_size, []
    for epoch in range(math.ceil(training.epochs)):
        drawn = rng.permutation(rows)[: math.ceil(len(rows) * (training.epochs - epoch))]
        pools = np.arange(len(drawn)) // (size * _BATCHES_SORTED_TOGETHER)
        cut = np.split(drawn[np.lexsort((lengths[drawn], pools))], range(size, len(drawn), size))
        plan += [cut[number] for number in rng.permutation(len(cut))]
    return plan


def choose_device(stage: str, needs_gpu: bool, assigned: Sequence[str], visible: int) -> str:
    """For a GPU stage, the GPU that Spark assigned, or the first one outside a cluster.

    Any other stage takes the CPU even in a job that holds GPUs, so that it is timed where a day runs it.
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
