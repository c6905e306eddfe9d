"""From tokens to logits: the plain forward pass, and the fast ones that give the same answer with less work.

A fast pass alters the loaded transformers model in place, and restates none of its architecture.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from transformers import AttentionInterface, AttentionMaskInterface

from relcascade.models import prefixes
from relcascade.models.batching import batches, tree_batches
from relcascade.models.linear import pack_linears
from relcascade.models.shortcuts import BERTS, POST_NORM, skip_unread_work
from relcascade.models.tokens import PairTokenizer, Tokens

FAST_ENCODERS = (*POST_NORM, "modernbert")
FAST_DECODERS = ("llama", "gemma", "qwen2", "qwen3")
_BERT_ATTENTION = "relcascade_bert"


class Plain:
    """Padded batches through the model as transformers runs it."""

    def __init__(self, model: torch.nn.Module, pairs: PairTokenizer) -> None:
        self._model, self._pairs, self._device = model, pairs, model.device

    def batches(self, pairs: Sequence[Tokens], budget: int) -> Iterator[np.ndarray]:
        return batches(np.array([len(pair.ids) for pair in pairs], dtype=int), budget)

    def logits(self, pairs: Sequence[Tokens]) -> torch.Tensor:
        return self._model(**self._on_device(self._pairs.pad(pairs))).logits

    def _on_device(self, inputs: Mapping[str, torch.Tensor]) -> Mapping[str, torch.Tensor]:
        if self._device.type == "cpu":
            return inputs
        # From pinned memory a copy does not wait for the GPU, so the next batch is built while this one runs.
        return {name: tensor.pin_memory().to(self._device, non_blocking=True) for name, tensor in inputs.items()}


class _PooledOnly(torch.nn.Module):
    """Runs a tokenwise module for the tokens that the head will read. The others get zeros."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self._module = module
        self.places: slice | torch.Tensor = slice(1)

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        pooled = self._module(states[:, self.places])
        result = pooled.new_zeros((*states.shape[:2], pooled.shape[2]))
        result[:, self.places] = pooled
        return result


def _bert_attention(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: torch.Tensor | None,
    *,
    scaling: float,
    **_: object,
) -> tuple[torch.Tensor, None]:
    asking = query[:, :, :1] if isinstance(module.query, _PooledOnly) else query
    if query.is_cpu and query.dtype == torch.float32:  # For inputs this short, the fused kernel is the slower one.
        weights = (asking * scaling) @ key.mT
        mixed = (weights if mask is None else weights.masked_fill_(~mask, -torch.inf)).softmax(-1) @ value
    else:
        mixed = torch.nn.functional.scaled_dot_product_attention(asking, key, value, mask, scale=scaling)
    return mixed.expand_as(query).transpose(1, 2), None


AttentionInterface.register(_BERT_ATTENTION, _bert_attention)
AttentionMaskInterface.register(_BERT_ATTENTION, AttentionMaskInterface()["sdpa"])


class FastEncoder(Plain):
    """The last layer finishes only the first token."""

    def __init__(self, model: torch.nn.Module, pairs: PairTokenizer) -> None:
        super().__init__(model, pairs)
        pack_linears(model)
        self._is_bert = model.config.model_type in BERTS
        skip_unread_work(model)
        if self._is_bert:
            attention = model.base_model.encoder.layer[-1].attention.self
            attention.query = _PooledOnly(attention.query)
            model.set_attn_implementation(_BERT_ATTENTION)
        elif model.config.model_type == "modernbert" and model.config.classifier_pooling == "cls":
            last = model.base_model.layers[-1]
            last.mlp = _PooledOnly(last.mlp)

    def logits(self, pairs: Sequence[Tokens]) -> torch.Tensor:
        inputs = self._pairs.pad(pairs)
        if self._is_bert:  # Given a flat mask, transformers waits for the GPU to learn whether it hides anything.
            mask = inputs.pop("attention_mask").bool()
            if not mask.all():
                inputs["attention_mask"] = mask[:, None, None]
        return self._model(**self._on_device(inputs)).logits


@torch.no_grad()
def _fuse_norms(model: torch.nn.Module) -> None:
    """transformers spells an RMS norm as eight passes over the states, and torch has it as one."""
    for name, norm in list(model.named_modules()):
        if type(norm).__name__.endswith("RMSNorm"):
            fused = torch.nn.RMSNorm(norm.weight.shape, model.config.rms_norm_eps)
            # A large constant normalizes to ones. What comes out is the scale, however the model stores it.
            fused.weight.data = norm(torch.full_like(norm.weight, 1024))
            model.set_submodule(name, fused)


class FastDecoder(Plain):
    """A shared prefix is computed once, and the last layer finishes only each prompt's last token."""

    def __init__(self, model: torch.nn.Module, pairs: PairTokenizer) -> None:
        super().__init__(model, pairs)
        pack_linears(model)
        _fuse_norms(model)
        model.set_attn_implementation(prefixes.ATTENTION)
        last = model.base_model.layers[-1]
        last.mlp = self._last = _PooledOnly(last.mlp)

    def batches(self, pairs: Sequence[Tokens], budget: int) -> Iterator[np.ndarray]:
        order = np.array(sorted(range(len(pairs)), key=lambda row: pairs[row].ids), dtype=int)
        prompts = [pairs[row].ids for row in order]
        lengths = [len(prompt) for prompt in prompts]
        return (order[cut] for cut in tree_batches(lengths, prefixes.shared_lengths(prompts), budget))

    def logits(self, pairs: Sequence[Tokens]) -> torch.Tensor:
        tree = prefixes.Tree(**self._on_device(prefixes.grow_tree([pair.ids for pair in pairs])))
        self._last.places = tree.ends
        states = self._model.base_model(tree.ids[None], position_ids=tree.positions[None], use_cache=False, tree=tree)
        return self._model.score(states.last_hidden_state[0, tree.ends])


def fast_pass(config: object) -> type[Plain] | None:
    """None for an architecture that no fast pass serves."""
    kind = getattr(config, "model_type", None)
    if kind in FAST_DECODERS and not getattr(config, "sliding_window", None):
        return FastDecoder
    return FastEncoder if kind in FAST_ENCODERS else None
