"""Skips the parts of an encoder's work that affect neither its logits nor its gradients, in training and scoring."""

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
    """Drops all tokens but the first after the last attention, because the classification head reads no other."""
    return tuple(each[:, :1] for each in states)


def _near_positions_only(
    attention: torch.nn.Module, states: tuple[torch.Tensor, ...], options: dict[str, Any]
) -> tuple[tuple[torch.Tensor, ...], dict[str, Any]]:
    """Drops the relative positions that a batch can't have. DeBERTa-v3 scores 512, and a short pair uses a tenth."""
    distances = options["rel_embeddings"]
    full_span = len(distances) // 2
    span = -(-states[0].shape[1] // 4) * 4  # Rounded up, because a GPU is fastest on multiples of 8 rows (2 * span).
    if span > full_span // 2:  # Distances this long share buckets, so we keep them all.
        span = full_span
    attention.pos_ebd_size = span
    return states, options | {"rel_embeddings": distances[full_span - span : full_span + span]}
