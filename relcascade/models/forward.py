"""Computes logits from tokens, by the plain forward pass or by a fast one that gives the same logits with less work.

A fast pass patches the loaded transformers model in place, so that we need not reimplement any architecture.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch

from relcascade.models import prefixes
from relcascade.models.attention import replace_attention
from relcascade.models.batching import batches, tree_batches
from relcascade.models.shortcuts import BERTS, POST_NORM, skip_unread_work
from relcascade.models.tokens import PairTokenizer, Tokens

FAST_ENCODERS = (*POST_NORM, "modernbert")
FAST_DECODERS = ("llama", "gemma", "qwen2", "qwen3")


class Plain:
    """Runs padded batches through the unchanged transformers model."""

    def __init__(self, model: torch.nn.Module, pairs: PairTokenizer) -> None:
        self._model, self._pairs, self._device = model, pairs, model.device

    def batches(self, pairs: Sequence[Tokens], budget: int) -> Iterator[np.ndarray]:
        return batches(np.array([len(pair.ids) for pair in pairs], dtype=int), budget)

    def logits(self, pairs: Sequence[Tokens]) -> torch.Tensor:
        return self._model(**self._on_device(self._pairs.pad(pairs))).logits

    def _on_device(self, inputs: Mapping[str, torch.Tensor]) -> Mapping[str, torch.Tensor]:
        if self._device.type == "cpu":
            return inputs
        # A copy from pinned memory does not wait for the GPU, so we can build the next batch while this one runs.
        return {name: tensor.pin_memory().to(self._device, non_blocking=True) for name, tensor in inputs.items()}


class _PooledOnly(torch.nn.Module):
    """Runs a per-token module only on the pooled tokens, which the classification head reads. Other tokens get 0."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self._module = module
        self.positions: slice | torch.Tensor = slice(1)

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        pooled = self._module(states[:, self.positions])
        result = pooled.new_zeros((*states.shape[:2], pooled.shape[2]))
        result[:, self.positions] = pooled
        return result


class FastEncoder(Plain):
    """Computes the last layer's output only for the first token, because the classification head reads no other."""

    def __init__(self, model: torch.nn.Module, pairs: PairTokenizer) -> None:
        super().__init__(model, pairs)
        self._is_bert = model.config.model_type in BERTS
        skip_unread_work(model)
        if self._is_bert:
            replace_attention(model)
        elif model.config.model_type == "modernbert" and model.config.classifier_pooling == "cls":
            last = model.base_model.layers[-1]
            last.mlp = _PooledOnly(last.mlp)

    def logits(self, pairs: Sequence[Tokens]) -> torch.Tensor:
        inputs = self._pairs.pad(pairs)
        if self._is_bert:  # With a 2-D mask, transformers would wait for the GPU to learn whether there is padding.
            mask = inputs.pop("attention_mask").bool()
            if not mask.all():
                inputs["attention_mask"] = mask[:, None, None]
        return self._model(**self._on_device(inputs)).logits


@torch.no_grad()
def _fuse_norms(model: torch.nn.Module) -> None:
    """Replaces transformers' RMS norm, which makes eight passes over the states, with torch's, which makes one."""
    for name, norm in list(model.named_modules()):
        if type(norm).__name__.endswith("RMSNorm"):
            fused = torch.nn.RMSNorm(norm.weight.shape, model.config.rms_norm_eps)
            # A large constant normalizes to ones, so the output is the norm's scale, however this model stores it.
            fused.weight.data = norm(torch.full_like(norm.weight, 1024))
            model.set_submodule(name, fused)


class FastDecoder(Plain):
    """Computes a shared prompt prefix once, and the last layer's MLP only for the last token of each prompt."""

    def __init__(self, model: torch.nn.Module, pairs: PairTokenizer) -> None:
        super().__init__(model, pairs)
        _fuse_norms(model)
        model.set_attn_implementation(prefixes.ATTENTION)
        last = model.base_model.layers[-1]
        last.mlp = self._last = _PooledOnly(last.mlp)

    def batches(self, pairs: Sequence[Tokens], budget: int) -> Iterator[np.ndarray]:
        order = np.array(sorted(range(len(pairs)), key=lambda row: pairs[row].ids), dtype=int)
        prompts = [pairs[row].ids for row in order]
        lengths = [len(prompt) for prompt in prompts]
        return (order[batch] for batch in tree_batches(lengths, prefixes.shared_lengths(prompts), budget))

    def logits(self, pairs: Sequence[Tokens]) -> torch.Tensor:
        tree = prefixes.Tree(**self._on_device(prefixes.build_prefix_tree([pair.ids for pair in pairs])))
        self._last.positions = tree.ends
        states = self._model.base_model(tree.ids[None], position_ids=tree.positions[None], use_cache=False, tree=tree)
        return self._model.score(states.last_hidden_state[0, tree.ends])


def fast_pass(config: object) -> type[Plain] | None:
    """The fast pass for this architecture, or None if it has none."""
    kind = getattr(config, "model_type", None)
    if kind in FAST_DECODERS and not getattr(config, "sliding_window", None):
        return FastDecoder
    return FastEncoder if kind in FAST_ENCODERS else None
