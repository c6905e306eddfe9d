"""Runs a decoder on the prefix tree (trie) of a batch's prompts, so that it computes each shared prefix once.

The model gets one long, unpadded sequence with a token for each node of the tree. Only attention needs whole prompts,
so it gathers them from that sequence, and scatters its results back.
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
    ids: torch.Tensor  # each node's token id
    positions: torch.Tensor  # each node's position in the prompts that contain it
    paths: torch.Tensor  # (prompts, longest prompt): the nodes of each prompt, padded with node 0
    first_uses: torch.Tensor  # each node's first index in the flattened `paths`
    ends: torch.Tensor  # each prompt's last node


def shared_lengths(prompts: Sequence[list[int]]) -> list[int]:
    """Counts the leading tokens that each prompt shares with the prompt before it."""
    shared = []
    for before, prompt in zip([[], *prompts], prompts, strict=False):
        differences = (place for place, (a, b) in enumerate(zip(before, prompt, strict=False)) if a != b)
        shared.append(next(differences, min(len(before), len(prompt))))
    return shared


def build_prefix_tree(prompts: Sequence[list[int]]) -> dict[str, torch.Tensor]:
    """Returns the fields of a `Tree`. Sort the prompts first, because only neighbours can share a prefix."""
    lengths, shared = np.array([len(prompt) for prompt in prompts]), np.array(shared_lengths(prompts))
    places = np.arange(lengths.max())
    in_prompt = places < lengths[:, None]
    new = in_prompt & (places >= shared[:, None])
    first_uses = np.flatnonzero(new)
    paths = np.zeros(new.shape, dtype=np.int64)
    paths[new] = np.arange(len(first_uses))
    # Node numbers rise from prompt to prompt, so a running maximum fills in the nodes of each shared prefix.
    paths = np.maximum.accumulate(paths) * in_prompt
    fields = {
        "ids": np.concatenate(prompts)[new[in_prompt]],
        "positions": first_uses % len(places),
        "paths": paths,
        "first_uses": first_uses,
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

    # Causal attention never reads the padding after a prompt, so it needs no mask and can use the fused kernel.
    output = torch.nn.functional.scaled_dot_product_attention(
        *map(by_prompt, (query, key, value)), is_causal=True, scale=scaling, enable_gqa=True
    )
    return output.transpose(1, 2).flatten(0, 1).index_select(0, tree.first_uses)[None], None


AttentionInterface.register(ATTENTION, _attend)
