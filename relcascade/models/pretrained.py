"""A pretrained model, given a classification head and made ready for fine-tuning."""

import torch
import transformers
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer, PretrainedConfig

from relcascade.config import Stage
from relcascade.errors import UserError
from relcascade.models.tokens import is_decoder
from relcascade.scale import Scale


def quiet_transformers() -> None:
    """A new head and dropped layers are intended, so the reports about them are noise."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


def base_config(stage: Stage) -> PretrainedConfig:
    """The configuration of the stage's model, cut to its first `layers`."""
    try:
        config = AutoConfig.from_pretrained(stage.model)
    except (OSError, ValueError) as error:
        raise _unloadable(stage, error) from error
    if stage.layers:
        if stage.layers > config.num_hidden_layers:
            raise UserError(
                f"Stage '{stage.name}' asks for {stage.layers} layers, but {stage.model} has "
                f"{config.num_hidden_layers}. Lower `layers`."
            )
        config.num_hidden_layers = stage.layers
        if getattr(config, "layer_types", None):
            config.layer_types = config.layer_types[: stage.layers]
    return config


def load_base(
    stage: Stage, scale: Scale, frozen_dtype: torch.dtype
) -> tuple[torch.nn.Module, transformers.PreTrainedTokenizerBase]:
    """An encoder with every weight trainable, or a decoder with LoRA adapters and a trainable head."""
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
            dtype=frozen_dtype if is_decoder(config) else torch.float32,
        )
    except (OSError, ValueError) as error:
        raise _unloadable(stage, error) from error
    if not is_decoder(config):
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
