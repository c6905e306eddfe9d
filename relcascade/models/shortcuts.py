"""Work that an encoder can leave out, in training and in scoring, with the same logits and gradients."""

from typing import Any

import torch

BERTS = ("bert", "electra", "roberta", "xlm-roberta")
POST_NORM = (*BERTS, "deberta-v2")


def skip_unread_work(model: torch.nn.Module) -> None:
    config = model.config
    if config.model_type in POST_NORM and not getattr(config, "conv_kernel_size", 0):
        model.base_model.encoder.layer[-1].attention.output.register_forward_pre_hook(_first_token_only)
    if config.model_type == "deberta-v2" and config.relative_attention:
        for layer in model.base_model.encoder.layer:
            layer.attention.self.register_forward_pre_hook(_near_positions_only, with_kwargs=True)


def _first_token_only(_: torch.nn.Module, states: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
    """After the last attention, the head reads no other token."""
    return tuple(each[:, :1] for each in states)


def _near_positions_only(
    attention: torch.nn.Module, states: tuple[torch.Tensor, ...], options: dict[str, Any]
) -> tuple[tuple[torch.Tensor, ...], dict[str, Any]]:
    """DeBERTa-v3 scores each token against 512 distances, of which a short pair has a tenth."""
    distances = options["rel_embeddings"]
    known = len(distances) // 2
    span = -(-states[0].shape[1] // 4) * 4  # A GPU's fastest products need rows in eights.
    if span > known // 2:  # From there on, distances share buckets.
        span = known
    attention.pos_ebd_size = span
    return states, options | {"rel_embeddings": distances[known - span : known + span]}
