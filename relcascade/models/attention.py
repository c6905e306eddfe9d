"""Replacements for the self-attention of BERT-like encoders, which give the same output with fewer multiplications."""

from collections.abc import Callable
from functools import partial

import torch

_EMBEDDINGS = ("word_embeddings", "position_embeddings", "token_type_embeddings")


class _Attention(torch.nn.Module):
    """`project` gives the queries, keys and values side by side, so the states are read, and quantized, only once."""

    def __init__(self, project: Callable[[torch.Tensor], torch.Tensor], heads: int) -> None:
        super().__init__()
        self.project, self._heads = project, heads

    def forward(
        self, states: torch.Tensor, attention_mask: torch.Tensor | None, **_: object
    ) -> tuple[torch.Tensor, None]:
        query, key, value = self.project(states).unflatten(-1, (3, self._heads, -1)).permute(2, 0, 3, 1, 4)
        if query.is_cpu and query.dtype == torch.float32:  # On inputs this short, the fused kernel is slower.
            output = _softmax((query * query.shape[-1] ** -0.5) @ key.mT, attention_mask) @ value
        else:
            output = torch.nn.functional.scaled_dot_product_attention(query, key, value, attention_mask)
        return output.transpose(1, 2).flatten(2), None


class _FirstTokenAttention(torch.nn.Module):
    """For the last layer, where only the first token's output is read. It computes no token's key or value.

    It multiplies the one query by the key weights, and it averages the states before it applies the value weights. The
    key bias adds the same to every token's score, so the softmax ignores it.
    """

    def __init__(self, attention: torch.nn.Module, heads: int) -> None:
        super().__init__()
        self.query, self._bias = attention.query, attention.value.bias.detach()
        self._keys = attention.key.weight.detach().unflatten(0, (heads, -1))
        self._values = attention.value.weight.detach().unflatten(0, (heads, -1)).mT

    def forward(
        self, states: torch.Tensor, attention_mask: torch.Tensor | None, **_: object
    ) -> tuple[torch.Tensor, None]:
        heads, size = self._keys.shape[:2]
        query = self.query(states[:, 0].contiguous()).unflatten(1, (heads, size)).transpose(0, 1) * size**-0.5
        scores = (query @ self._keys).transpose(0, 1) @ states.mT
        mean = _softmax(scores, None if attention_mask is None else attention_mask[:, 0]) @ states
        return ((mean.transpose(0, 1) @ self._values).transpose(0, 1).flatten(1) + self._bias)[:, None], None


def _softmax(scores: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
    return (scores if mask is None else scores.masked_fill_(~mask, -torch.inf)).softmax(-1)


class _ProjectedEmbeddings:
    """Gives the first layer's queries, keys and values by looking them up.

    That layer reads the layer norm of a sum of three embeddings. Apart from one division for each token, both the norm
    and the projection are linear, so each embedding is projected once, when it is first seen, and then remembered.
    """

    def __init__(self, embeddings: torch.nn.Module, weight: torch.Tensor, bias: torch.Tensor) -> None:
        self._tables, norm = [getattr(embeddings, name) for name in _EMBEDDINGS], embeddings.LayerNorm
        scaled = weight * norm.weight
        self._weight, self._bias = scaled - scaled.mean(1, keepdim=True), weight @ norm.bias + bias
        self._starts = torch.tensor([0, *(table.num_embeddings for table in self._tables)]).cumsum(0).tolist()
        # The system gives memory only to the rows that get written.
        self._rows = torch.empty(self._starts[-1], len(weight))
        self._is_known = torch.zeros(len(self._rows), dtype=torch.bool)
        self._ids = [torch.empty(0)] * len(self._tables)
        for number, table in enumerate(self._tables):
            table.register_forward_hook(partial(self._look_up, number))
        norm.register_forward_pre_hook(self._note_scales)

    def _look_up(self, number: int, table: torch.nn.Module, inputs: tuple[torch.Tensor], _: torch.Tensor) -> None:
        self._ids[number] = ids = inputs[0] + self._starts[number]
        new = ids[~self._is_known[ids]].unique()
        self._rows[new] = table.weight[new - self._starts[number]] @ self._weight.T
        self._is_known[new] = True

    def _note_scales(self, norm: torch.nn.Module, inputs: tuple[torch.Tensor]) -> None:
        self._scales = torch.native_layer_norm(inputs[0], norm.normalized_shape, None, None, norm.eps)[2]

    def __call__(self, states: torch.Tensor) -> torch.Tensor:
        ids = torch.stack(torch.broadcast_tensors(*self._ids), -1).flatten(0, 1)
        sums = torch.nn.functional.embedding_bag(ids, self._rows, mode="sum").unflatten(0, states.shape[:2])
        return torch.addcmul(self._bias, sums, self._scales, out=sums)


@torch.no_grad()
def replace_attention(model: torch.nn.Module) -> None:
    """Afterwards, the last layer's attention gives only the first token's output."""
    base, heads = model.base_model, model.config.num_attention_heads
    *earlier, last = (layer.attention for layer in base.encoder.layer)
    last.self = _FirstTokenAttention(last.self, heads)
    # A GPU would have to wait for the look-up, and half precision would round its sums.
    can_look_up = (model.device.type, model.dtype) == ("cpu", torch.float32) and not hasattr(base, "embeddings_project")
    for number, attention in enumerate(earlier):
        parts = attention.self.query, attention.self.key, attention.self.value
        weight, bias = torch.cat([part.weight for part in parts]), torch.cat([part.bias for part in parts])
        if number == 0 and can_look_up:
            attention.self = _Attention(_ProjectedEmbeddings(base.embeddings, weight, bias), heads)
        else:
            fused = torch.nn.Linear(*weight.T.shape, device="meta")
            fused.load_state_dict({"weight": weight, "bias": bias}, assign=True)
            attention.self = _Attention(fused, heads)
