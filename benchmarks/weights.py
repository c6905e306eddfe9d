"""Builds the models to time: small public models with a new head, or random weights in the paper's three shapes."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer, PreTrainedTokenizerFast

from relcascade.models import CARD_FILE
from relcascade.models.tokens import is_decoder

PROMPT = "Query: {query}\nProduct: {product}\nRelevance:"
PUBLIC = {"encoder": "cross-encoder/ms-marco-MiniLM-L6-v2", "decoder": "HuggingFaceTB/SmolLM2-135M-Instruct"}
_SIZES = ("num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads")
_DEBERTA_V3 = {
    "relative_attention": True,
    "position_buckets": 256,
    "pos_att_type": ["p2c", "c2p"],
    "share_att_key": True,
    "norm_rel_ebd": "layer_norm",
    "position_biased_input": False,
    "pooler_hidden_size": 768,
}
PAPER: dict[str, tuple[str, tuple[int, ...], dict[str, Any]]] = {
    "encoder": ("deberta-v2", (12, 768, 3072, 12), _DEBERTA_V3),
    "decoder": ("gemma", (18, 2048, 16384, 8), {"num_key_value_heads": 1, "head_dim": 256}),
    "large_decoder": ("llama", (32, 4096, 14336, 32), {"num_key_value_heads": 8}),
}


def public_stage(name: str, folder: Path) -> None:
    tokenizer = AutoTokenizer.from_pretrained(PUBLIC[name])
    model = AutoModelForSequenceClassification.from_pretrained(
        PUBLIC[name], num_labels=5, ignore_mismatched_sizes=True, pad_token_id=tokenizer.pad_token_id, dtype="float32"
    )
    _save(model, tokenizer, folder)


def paper_stage(name: str, folder: Path, texts: Sequence[str], device: str, dtype: str, layers: int | None) -> None:
    """The tokenizer is learnt from `texts`. Its vocabulary is smaller than the real one, which costs no compute."""
    kind, sizes, others = PAPER[name]
    shape = dict(zip(_SIZES, (layers or sizes[0], *sizes[1:]), strict=True))
    config = AutoConfig.for_model(kind, **shape, **others, vocab_size=8000, num_labels=5, pad_token_id=0)
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=8000, special_tokens=["<pad>", "<s>"], initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator([*texts, *[PROMPT] * 100], trainer)
    backend.post_processor = processors.TemplateProcessing("<s> $A", "<s> $A <s> $B <s>", [("<s>", 1)])
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token="<pad>", bos_token="<s>", model_input_names=["input_ids", "attention_mask"]
    )
    with torch.device(device):
        _save(AutoModelForSequenceClassification.from_config(config, dtype=getattr(torch, dtype)), tokenizer, folder)


def _save(model: torch.nn.Module, tokenizer: PreTrainedTokenizerFast, folder: Path) -> None:
    """A decoder gets a LoRA adapter. We save it merged for relcascade, as training does, and separately for PEFT."""
    if is_decoder(model.config):
        model.config.use_cache = False
        model.save_pretrained(folder / "base")
        model = get_peft_model(model, LoraConfig(task_type="SEQ_CLS", target_modules="all-linear", r=16, lora_alpha=16))
        for name, weight in model.named_parameters():
            if "lora_B" in name:
                torch.nn.init.normal_(weight, std=0.01)
        model.save_pretrained(folder / "adapter")
        model = model.merge_and_unload()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    (folder / CARD_FILE).write_text(
        json.dumps({"template": {"prompt": PROMPT}, "max_length": 512, "match_marks": False})
    )
