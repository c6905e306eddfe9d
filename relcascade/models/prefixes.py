"""Running a decoder on a batch's tree of prefixes, so that what prompts share is computed once.

The model gets one long row with a token for each node of the tree, and no padding. Only attention needs the prompts
themselves: it gathers them from the row, and puts its results back.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from transformers import AttentionInterface

ATTENTION = "relcascade_prefix_tree"


@dataclass(frozen=True)
class Tree:
    ids: torch.Tensor  # of each node
    positions: torch.Tensor  # of each node, in its prompts
    paths: torch.Tensor  # (prompts, longest): the nodes of each prompt; node 0 past its end
    owners: torch.Tensor  # for each node, its first place in the flattened `paths`
    ends: torch.Tensor  # each prompt's last node


def shared_lengths(prompts: Sequence[list[int]]) -> list[int]:
    """How many first tokens each prompt has in common with the one before it."""
    shared = []
    for before, prompt in zip([[], *prompts], prompts, strict=False):
        differences = (place for place, (a, b) in enumerate(zip(before, prompt, strict=False)) if a != b)
        shared.append(next(differences, min(len(before), len(prompt))))
    return shared


def grow_tree(prompts: Sequence[list[int]]) -> dict[str, torch.Tensor]:
    """The fields of a `Tree`. Sorted prompts share most."""
    lengths, shared = np.array([len(prompt) for prompt in prompts]), np.array(shared_lengths(prompts))
    places = np.arange(lengths.max())
    inside = places < lengths[:, None]
    new = inside & (places >= shared[:, None])
    owners = np.flatnonzero(new)
    paths = np.zeros(new.shape, dtype=np.int64)
    paths[new] = np.arange(len(owners))
    # Node numbers rise from prompt to prompt, so the largest so far is that of the prompt which is shared with.
    paths = np.maximum.accumulate(paths) * inside
    fields = {
        "ids": np.concatenate(prompts)[new[inside]],
        "positions": owners % len(places),
        "paths": paths,
        "owners": owners,
        "ends": paths[np.arange(len(prompts)), lengths - 1],
    }
    return {name: torch.from_numpy(array) for name, array in fields.items()}


def _attend(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    *,
    scaling: float,
    tree: Tree,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    def by_prompt(states: torch.Tensor) -> torch.Tensor:
        gathered = states[0].transpose(0, 1).index_select(0, tree.paths.flatten())
        return gathered.unflatten(0, tree.paths.shape).transpose(1, 2)

    # Causal attention never looks at the filler past a prompt's end, so it needs no mask and can be fused.
    mixed = torch.nn.functional.scaled_dot_product_attention(
        *map(by_prompt, (query, key, value)), is_causal=True, scale=scaling, enable_gqa=True
    )
    return mixed.transpose(1, 2).flatten(0, 1).index_select(0, tree.owners)[None], None


AttentionInterface.register(ATTENTION, _attend)
