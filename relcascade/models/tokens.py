"""Pairs as token ids. Training and scoring both come through here."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from transformers import PretrainedConfig, PreTrainedTokenizerBase
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, MODEL_FOR_MASKED_LM_MAPPING_NAMES

from relcascade.models.marks import Marker
from relcascade.templates import template_parts

# A long query is never cut, and still leaves this much of the product.
_MIN_PRODUCT_TOKENS = 16
# Text past this many characters for each allowed token is dropped unread, to bound the tokenizer's work.
_CHARACTERS_PER_TOKEN = 32


def is_decoder(config: PretrainedConfig) -> bool:
    # BERT and its kin can be run causally too, so the causal list alone does not tell.
    kind = config.model_type
    return kind in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES and kind not in MODEL_FOR_MASKED_LM_MAPPING_NAMES


@dataclass(frozen=True, slots=True)
class Tokens:
    ids: list[int]
    product_start: int
    truncated: bool
    marks: list[int] | None  # to add to the segment ids


class PairTokenizer:
    """Lays a pair out as `opening query middle product closing`.

    The query and the product are tokenized apart, so only the product is ever shortened, and a
    `[SEP]` or `<eos>` in either stays text.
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
        # Two spare positions, because RoBERTa's position ids start at 2.
        self.longest: int = getattr(config, "max_position_embeddings", 1 << 20) - 2
        self._max_length = min(max_length, self.longest)
        self._marker = Marker(tokenizer) if match_marks else None
        self._leads = ["", ""]
        self._has_segments = False
        if is_decoder(config):
            self._frame = self._prompt_frame(prompt)
        else:
            self._frame = self._pair_frame()
        # Called directly, it skips offsets and masks, which take longer than the ids.
        self._backend = tokenizer.backend_tokenizer

    def _prompt_frame(self, prompt: str) -> list[list[int]]:
        texts = [text for text, _ in template_parts(prompt)]
        # A space before a field belongs to the field's first token.
        self._leads = [" " if text.endswith(" ") else "" for text in texts[:2]]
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

    def _ids(self, texts: Sequence[str], lead: str) -> list[list[int]]:
        distinct = list(dict.fromkeys(texts))
        self._backend.encode_special_tokens = True
        encoded = self._backend.encode_batch_fast([lead + text for text in distinct], add_special_tokens=False)
        ids = {text: encoding.ids for text, encoding in zip(distinct, encoded, strict=True)}
        return [ids[text] for text in texts]

    def encode(self, queries: Sequence[str], products: Sequence[str]) -> list[Tokens]:
        """A result is longer than `longest` only if the query alone fills the model's positions."""
        if not queries:
            return []
        opening, middle, closing = self._frame
        characters = self._max_length * _CHARACTERS_PER_TOKEN
        query_ids = self._ids(queries, self._leads[0])
        product_ids = self._ids([product[:characters] for product in products], self._leads[1])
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
        """Model inputs, padded on the right.

        A decoder pools its last token that is not padding, which is always the prompt's closing text.
        """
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
