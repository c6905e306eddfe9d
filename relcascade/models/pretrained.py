"""A pretrained model, given a classification head and made ready for fine-tuning."""

import torch
import transformers
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer, PretrainedConfig

from relcascade.config.stages import Stage
from relcascade.errors import UserError
from relcascade.models.marks import add_mark_embeddings
from relcascade.models.scorer import quiet_transformers
from relcascade.models.shortcuts import skip_unread_work
from relcascade.models.tokens import is_decoder
from relcascade.scale import Scale

ModelAndTokenizer = tuple[torch.nn.Module, transformers.PreTrainedTokenizerBase]


def base_config(stage: Stage) -> PretrainedConfig:
    try:
        config = AutoConfig.from_pretrained(stage.model)
    except (OSError, ValueError) as error:
        raise _unloadable(stage, error) from error
    if stage.kept_layers and stage.kept_layers[-1] >= config.num_hidden_layers:
        raise UserError(
            f"Stage '{stage.name}' asks for {stage.kept_layers[-1] + 1} layers, but {stage.model} has "
            f"{config.num_hidden_layers}. Lower `layers`."
        )
    return config


def load_pretrained(stage: Stage, scale: Scale, dtype: torch.dtype) -> ModelAndTokenizer:
    """The stage's kept layers under a new head."""
    quiet_transformers()
    config = base_config(stage)
    config.id2label = dict(enumerate(scale.names))
    config.label2id = {name: grade for grade, name in enumerate(scale.names)}
    config.use_cache = False
    if not is_decoder(config):
        rates = [key for key, value in config.to_dict().items() if "dropout" in key and type(value) is float]
        config.update(dict.fromkeys(rates, stage.training.dropout))
    try:
        tokenizer = AutoTokenizer.from_pretrained(stage.model)
        pad_ids = (tokenizer.pad_token_id, tokenizer.eos_token_id, 0)
        config.pad_token_id = next(token for token in pad_ids if token is not None)
        model = AutoModelForSequenceClassification.from_pretrained(
            stage.model,
            config=config,
            ignore_mismatched_sizes=True,
            # On a CPU, fused attention's backward pass is the slower one for inputs this short.
            attn_implementation=None if torch.cuda.is_available() else "eager",
            dtype=dtype,
        )
    except (OSError, ValueError) as error:
        raise _unloadable(stage, error) from error
    if stage.kept_layers:
        _keep_layers(model, stage)
    return model, tokenizer


def _keep_layers(model: torch.nn.Module, stage: Stage) -> None:
    config, kept = model.config, stage.kept_layers
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.ModuleList) and len(module) == config.num_hidden_layers:
            model.set_submodule(name, torch.nn.ModuleList(module[layer] for layer in kept))
            break
    else:
        raise UserError(f"{stage.model} has no stack of layers to cut. Remove `layers` from stage '{stage.name}'.")
    config.num_hidden_layers = len(kept)
    if getattr(config, "layer_types", None):
        config.layer_types = [config.layer_types[layer] for layer in kept]


def load_trainable(stage: Stage, scale: Scale, frozen_dtype: torch.dtype) -> ModelAndTokenizer:
    """An encoder with every weight trainable, or a decoder with LoRA adapters and a trainable head."""
    decoder = is_decoder(base_config(stage))
    model, tokenizer = load_pretrained(stage, scale, frozen_dtype if decoder else torch.float32)
    if stage.match_marks:
        add_mark_embeddings(model, stage)
    if not decoder:
        skip_unread_work(model)
        return model, tokenizer
    adapters = LoraConfig(
        task_type="SEQ_CLS",
        target_modules="all-linear",
        r=stage.lora.r,
        lora_alpha=stage.lora.alpha,
        lora_dropout=stage.training.dropout,
    )
    model = get_peft_model(model, adapters)
    for parameter in model.parameters():
        if parameter.requires_grad:  # Half-precision master weights would round small updates away.
            parameter.data = parameter.data.float()
    return model, tokenizer


def _unloadable(stage: Stage, error: Exception) -> UserError:
    return UserError(
        f"Stage '{stage.name}' can't load the model '{stage.model}': {str(error).strip().splitlines()[0]}\n"
        "Set `model` to a Hugging Face name or a folder. A gated model needs HF_TOKEN."
    )
