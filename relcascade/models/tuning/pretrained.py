"""Loads a pretrained model with a head for the grades, to fine-tune it or to measure it as a baseline."""

from collections.abc import Sequence

import numpy as np
import torch
import transformers
from peft import LoraConfig, PeftModel, get_peft_model
from peft.tuners.lora import LoraLayer
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer, PretrainedConfig

from relcascade.config.settings import Settings
from relcascade.config.stages import Stage
from relcascade.errors import UserError
from relcascade.models.batching import BATCH_TOKENS, batches, choose_device
from relcascade.models.scorer import float_type, quiet_transformers, working_gpus
from relcascade.models.shortcuts import skip_unread_work
from relcascade.models.tokens import PairTokenizer, is_decoder
from relcascade.models.tuning.reranker_head import is_reranker, widen_head
from relcascade.scale import Scale

ModelAndTokenizer = tuple[torch.nn.Module, transformers.PreTrainedTokenizerBase]


def stage_device(stage: Stage) -> torch.device:
    """The device for the stage in this process. It raises if the stage asks for a GPU, and none works."""
    return torch.device(choose_device(stage.name, bool(stage.spark.gpus), (), working_gpus()))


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


def _load_pretrained(stage: Stage, scale: Scale, dtype: torch.dtype) -> ModelAndTokenizer:
    """Loads the layers that the stage asks for, under a head with one output for each grade."""
    quiet_transformers()
    config = base_config(stage)
    if not (keeps_head := is_reranker(config)):
        config.num_labels = scale.size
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
            # On a CPU, the backward pass of fused attention is slower for inputs this short.
            attn_implementation=None if torch.cuda.is_available() else "eager",
            dtype=dtype,
            use_kernels=False,
        )
    except (OSError, ValueError) as error:
        raise _unloadable(stage, error) from error
    if keeps_head:
        widen_head(model, scale.size)
    model.config.id2label = dict(enumerate(scale.names))
    model.config.label2id = {name: grade for grade, name in enumerate(scale.names)}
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
    """Loads an encoder with every weight trainable, or a decoder with LoRA adapters and a trainable head."""
    decoder = is_decoder(base_config(stage))
    model, tokenizer = _load_pretrained(stage, scale, frozen_dtype if decoder else torch.float32)
    if stage.match_marks:
        _add_match_embeddings(model, stage)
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


def merge_adapters(model: PeftModel, stage: Stage) -> torch.nn.Module:
    """Adds the LoRA updates to the weights in float32, one layer at a time so that the model still fits its GPU.

    bfloat16 would round small updates away. float16 takes the same space and has steps 8 times finer, so the sums are
    stored in that, unless the stage scores in full precision or was trained in it.
    """
    for layer in model.modules():
        if isinstance(layer, LoraLayer):
            base = layer.get_base_layer()
            is_full = torch.float32 in (base.weight.dtype, float_type(stage.scoring_precision))
            base.float()
            layer.merge()
            base.to(torch.float32 if is_full else torch.float16)
    return model.unload()


def _add_match_embeddings(model: torch.nn.Module, stage: Stage) -> None:
    """Adds segment embeddings for match marks. They start as the plain ones, shifted in one random direction."""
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


@torch.inference_mode()
def untuned_features(settings: Settings, stage: Stage, queries: Sequence[str], products: Sequence[str]) -> np.ndarray:
    """Each pair's pooled hidden state before fine-tuning. `relcascade evaluate` fits a baseline classifier on them."""
    device = stage_device(stage)
    model, tokenizer = _load_pretrained(stage, settings.scale, float_type(stage.scoring_precision))
    body = model.base_model.to(device).eval()
    pairs = PairTokenizer(tokenizer, model.config, settings.template.prompt, stage.max_length)
    encoded = pairs.encode(queries, products)
    lengths = np.array([len(tokens.ids) for tokens in encoded])
    features = np.zeros((len(encoded), model.config.hidden_size), dtype=np.float32)
    for rows in batches(lengths, BATCH_TOKENS[device.type]):
        inputs = {name: tensor.to(device) for name, tensor in pairs.pad([encoded[row] for row in rows]).items()}
        pooled = lengths[rows] - 1 if is_decoder(model.config) else 0
        features[rows] = body(**inputs).last_hidden_state[np.arange(len(rows)), pooled].float().cpu().numpy()
    return features


def _unloadable(stage: Stage, error: Exception) -> UserError:
    return UserError(
        f"Stage '{stage.name}' can't load the model '{stage.model}': {str(error).strip().splitlines()[0]}\n"
        "Set `model` to a Hugging Face name or a folder. A gated model needs HF_TOKEN."
    )
