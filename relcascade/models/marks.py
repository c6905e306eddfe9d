"""Match marks: telling an encoder, through its segment ids, which tokens the query and the product share.

A shallow model spends most of its layers finding this out. The marks give it away for a few microseconds.
"""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

import torch
from transformers import PreTrainedTokenizerBase

from relcascade.errors import UserError

if TYPE_CHECKING:
    from relcascade.config.stages import Stage

# Each is added to a token's segment id, which is 0 in the query and 1 in the product.
_PARTIAL, _EXACT = 2, 4


class Marker:
    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self._spelling = cache(lambda token: tokenizer.convert_ids_to_tokens(token).lstrip("#\u2581").lower())
        self._stem = cache(lambda token: _stem(self._spelling(token)))

    def marks(self, tokens: list[int], others: list[int]) -> list[int]:
        """Exact for a token that the other side has too; partial if its stem occurs in that side's letters."""
        exact, letters = set(others), "".join(map(self._spelling, others))
        return [_EXACT if token in exact else _PARTIAL * (self._stem(token) in letters) for token in tokens]


def _stem(spelling: str) -> str:
    """Up to three last letters go, so that endings do not count. A very short token matches nothing."""
    return spelling[: max(4, len(spelling) - 3)] if len(spelling) >= 3 else "\n"


def add_mark_embeddings(model: torch.nn.Module, stage: Stage) -> None:
    """Each marked segment starts as its plain one, moved in a direction that the model learns to read."""
    embeddings = getattr(model.base_model, "embeddings", None)
    segments = getattr(embeddings, "token_type_embeddings", None)
    if embeddings is None or segments is None or segments.num_embeddings != 2:
        raise UserError(
            f"Stage '{stage.name}' sets match_marks, which needs an encoder with two segment embeddings, "
            f"such as BERT, MiniLM or ELECTRA. Remove it for {stage.model}."
        )
    plain = segments.weight.detach()
    shift = torch.randn(plain.shape[1]) * model.get_input_embeddings().weight.detach().std() / 2
    marked = torch.cat([plain, plain + 0.7 * shift, plain + shift])
    embeddings.token_type_embeddings = torch.nn.Embedding.from_pretrained(marked, freeze=False)
    model.config.type_vocab_size = len(marked)
