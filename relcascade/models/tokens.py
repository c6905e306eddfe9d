"""Turns (query, product) pairs into token ids, in the same way for training and for scoring."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from transformers import PretrainedConfig, PreTrainedTokenizerBase
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, MODEL_FOR_MASKED_LM_MAPPING_NAMES

from relcascade.templates import template_parts

# A query is never truncated. However long it is, the product still gets this many tokens.
_MIN_PRODUCT_TOKENS = 16
# We drop the text beyond this many characters for each allowed token before tokenizing, to bound the tokenizer's work.
_CHARACTERS_PER_TOKEN = 32
# A match mark is added to a token's segment id, which is 0 in the query and 1 in the product.
_PARTIAL_MATCH, _EXACT_MATCH = 2, 4


def is_decoder(config: PretrainedConfig) -> bool:
    # Encoders such as BERT are on the causal list too, so we also check that the model is not a masked one.
    kind = config.model_type
    return kind in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES and kind not in MODEL_FOR_MASKED_LM_MAPPING_NAMES


@dataclass(frozen=True, slots=True)
class Tokens:
    ids: list[int]
    product_start: int
    truncated: bool
    marks: list[int] | None  # each token's match mark


class _MatchMarker:
    """Marks the tokens that occur in both the query and the product. Marking takes microseconds, and a shallow encoder
    would otherwise spend most of its layers on finding these matches."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self._spelling = cache(lambda token: tokenizer.convert_ids_to_tokens(token).lstrip("#\u2581").lower())
        self._stem = cache(lambda token: _stem(self._spelling(token)))

    def marks(self, tokens: list[int], others: list[int]) -> list[int]:
        """A match is exact if `others` has the same token, and partial if their text contains the token's stem."""
        exact, text = set(others), "".join(map(self._spelling, others))
        return [_EXACT_MATCH if token in exact else _PARTIAL_MATCH * (self._stem(token) in text) for token in tokens]


def _stem(spelling: str) -> str:
    """Drops up to three final letters, to ignore word endings. A very short token gets a stem that matches nothing."""
    return spelling[: max(4, len(spelling) - 3)] if len(spelling) >= 3 else "\n"


class PairTokenizer:
    """Lays a pair out as `opening query middle product closing`, where the frame is a prompt or special tokens.

    It tokenizes the query and the product separately. So it truncates only the product, and it treats a `[SEP]` or
    `<eos>` in either as plain text.
    """

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        config: PretrainedConfig,
        prompt: str,
        max_length: int,
        match_marks: bool = False,
    ) -> None:
        self._tokenizer = tokenizer
        self._pad_id = config.pad_token_id
        # We leave two positions spare, because RoBERTa's position ids start at 2.
        self.max_positions: int = getattr(config, "max_position_embeddings", 1 << 20) - 2
        self._max_length = min(max_length, self.max_positions)
        self._marker = _MatchMarker(tokenizer) if match_marks else None
        self._leading_spaces = ["", ""]
        self._has_segments = False
        self._frame = self._prompt_frame(prompt) if is_decoder(config) else self._pair_frame()
        # We call the backend directly to skip offsets and masks, which take longer to build than the ids.
        self._backend = tokenizer.backend_tokenizer

    def _prompt_frame(self, prompt: str) -> list[list[int]]:
        texts = [text for text, _ in template_parts(prompt)]
        # A space before a field belongs to the field's first token.
        self._leading_spaces = [" " if text.endswith(" ") else "" for text in texts[:2]]
        pieces = [texts[0].removesuffix(" "), texts[1].removesuffix(" "), texts[2]]
        opening, middle, closing = self._tokenizer(pieces, add_special_tokens=False)["input_ids"]
        starts_with_bos = self._tokenizer("a")["input_ids"][0] == self._tokenizer.bos_token_id
        return [[self._tokenizer.bos_token_id] * starts_with_bos + opening, middle, closing]

    def _pair_frame(self) -> list[list[int]]:
        sample = self._tokenizer("a", "a")
        self._has_segments = any(sample.get("token_type_ids", ()))
        frame: list[list[int]] = [[], [], []]
        place = 0
        for token, sequence in zip(sample["input_ids"], sample.sequence_ids(), strict=True):
            if sequence is None:
                frame[place].append(token)
            else:
                place = sequence + 1
        return frame

    def _ids(self, texts: Sequence[str], leading_space: str) -> list[list[int]]:
        distinct = list(dict.fromkeys(texts))
        self._backend.encode_special_tokens = True
        encoded = self._backend.encode_batch_fast([leading_space + text for text in distinct], add_special_tokens=False)
        ids = {text: encoding.ids for text, encoding in zip(distinct, encoded, strict=True)}
        return [ids[text] for text in texts]

    def encode(self, queries: Sequence[str], products: Sequence[str]) -> list[Tokens]:
        """A result exceeds `max_positions` only if its query alone is too long for the model."""
        opening, middle, closing = self._frame
        characters = self._max_length * _CHARACTERS_PER_TOKEN
        query_ids = self._ids(queries, self._leading_spaces[0])
        product_ids = self._ids([product[:characters] for product in products], self._leading_spaces[1])
        pairs = []
        for query, product, text in zip(query_ids, product_ids, products, strict=True):
            head = opening + query + middle
            room = max(self._max_length - len(head) - len(closing), _MIN_PRODUCT_TOKENS)
            truncated = len(product) > room or len(text) > characters
            kept = product[:room]
            pairs.append(Tokens(head + kept + closing, len(head), truncated, self._marks(query, kept)))
        return pairs

    def _marks(self, query: list[int], product: list[int]) -> list[int] | None:
        if self._marker is None:
            return None
        opening, middle, closing = ([0] * len(part) for part in self._frame)
        return opening + self._marker.marks(query, product) + middle + self._marker.marks(product, query) + closing

    def pad(self, pairs: Sequence[Tokens]) -> dict[str, torch.Tensor]:
        """Pads on the right. A decoder's head reads the last token before the padding, which is the prompt's end."""
        lengths = np.array([len(pair.ids) for pair in pairs])
        positions = np.arange(lengths.max())
        mask = positions < lengths[:, None]
        ids = np.full(mask.shape, self._pad_id)
        ids[mask] = np.concatenate([pair.ids for pair in pairs])
        inputs = {"input_ids": ids, "attention_mask": mask}
        if self._has_segments or self._marker:
            starts = np.array([pair.product_start for pair in pairs])
            inputs["token_type_ids"] = (mask & (positions >= starts[:, None])).astype(int)
            if self._marker:
                inputs["token_type_ids"][mask] += [mark for pair in pairs for mark in pair.marks or ()]
        return {name: torch.from_numpy(array.astype(np.int64)) for name, array in inputs.items()}
