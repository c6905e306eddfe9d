"""Measures the share of the machine's peak matrix-multiply rate that the scorer turns into useful work."""

import timeit
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from relcascade.models.linear import PackedLinear
from relcascade.models.scorer import Scorer


@torch.inference_mode()
def peak_flops(device: str, precision: str) -> float:
    """The best rate of one large product, through torch's default library or through oneDNN."""
    side, dtype = 2048 if device == "cpu" else 8192, getattr(torch, precision)
    linear = torch.nn.Linear(side, side, device=device, dtype=dtype)
    rows = torch.randn(side, side, device=device, dtype=dtype)

    def best(way: torch.nn.Module) -> float:
        return min(timeit.repeat(lambda: way(rows)[0, 0].item(), number=1, repeat=20))

    return 2 * side**3 / min(map(best, [linear, PackedLinear(linear)] if device == "cpu" else [linear]))


def useful_flops(folder: Path, precision: Any, device: str, queries: Sequence[str], titles: Sequence[str]) -> float:
    """Counts the linear layers' FLOPs for one pair. Padding does not count, nor does work that the scorer skips."""
    scorer, flops, tokens = Scorer(folder, precision, device), [], []
    model = scorer.forward._model
    for module in model.modules():
        if isinstance(module, torch.nn.Linear | PackedLinear):
            module.register_forward_hook(lambda _, rows, out: flops.append(2 * rows[0].numel() * out.shape[-1]))
    model.get_input_embeddings().register_forward_hook(lambda _, ids, out: tokens.append(ids[0].numel()))
    scorer.score(queries, titles)
    real = sum(len(pair.ids) for pair in scorer.pairs.encode(queries, titles))
    return sum(flops) * min(1, real / sum(tokens)) / len(queries)
