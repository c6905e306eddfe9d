"""Runs the Hugging Face Trainer in one process, which is one of several if there are several GPUs."""

import logging
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from peft import PeftModel
from tqdm import tqdm
from transformers import Trainer, TrainerCallback, TrainingArguments, set_seed
from transformers.trainer_callback import PrinterCallback

from relcascade.config.stages import Stage
from relcascade.errors import UserError
from relcascade.models.batching import BATCH_TOKENS, training_batches
from relcascade.models.card import Card
from relcascade.models.forward import Plain
from relcascade.models.tokens import PairTokenizer, Tokens
from relcascade.models.tuning.cut_offs import matching_biases, needs_cut_offs
from relcascade.models.tuning.pretrained import base_config, load_trainable, merge_adapters, stage_device
from relcascade.models.tuning.reranker_head import FITTING_PAIRS, fit_head, is_reranker, last_linear

log = logging.getLogger(__name__)

EXAMPLES = "examples.arrow"
COMPLETE = "complete"
_ENCODER_LEARNING_RATE = 5e-5
_LORA_LEARNING_RATE = 2e-4
_PAIRS_AT_A_TIME = 10_000

OnCheckpoint = Callable[[Path], None] | None


def autocast_dtype(stage: Stage) -> torch.dtype:
    """The half-precision type that this machine supports natively, or float32 if it has none."""
    if not stage.training.mixed_precision:
        return torch.float32
    if torch.cuda.is_available():
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def train_model(stage: Stage, card: Card, work: Path, on_checkpoint: OnCheckpoint) -> None:
    """Trains on the `EXAMPLES` in `work`, from the last checkpoint there, and saves the result in `work/model`."""
    stage_device(stage)  # This raises if the stage asks for a GPU, and none works.
    set_seed(stage.training.seed)
    dtype = autocast_dtype(stage)
    model, tokenizer = load_trainable(stage, card.scale, dtype if torch.cuda.is_available() else torch.float32)
    pairs = PairTokenizer(tokenizer, model.config, card.template.prompt, card.max_length, card.match_marks)
    # A host's processes share this one copy of the text. Its tokens would take far more memory, so none are kept.
    examples = pa.ipc.open_file(pa.memory_map(str(work / EXAMPLES))).get_batch(0)

    def encode(rows: np.ndarray) -> list[Tokens]:
        return pairs.encode(*(examples[name].take(rows).to_pylist() for name in ("query", "product_text")))

    def collate(parts: list[np.ndarray]) -> dict[str, torch.Tensor]:
        rows = np.concatenate(parts)
        return {**pairs.pad(encode(rows)), "labels": torch.from_numpy(targets[rows])}

    targets = examples["target"].values.to_numpy().reshape(len(examples), -1)
    parts = np.split(np.arange(len(examples)), range(_PAIRS_AT_A_TIME, len(examples), _PAIRS_AT_A_TIME))
    lengths = np.array([len(tokens.ids) for rows in parts for tokens in encode(rows)])
    usable = np.flatnonzero(lengths <= pairs.max_positions)
    outranked = examples["outranked"].to_numpy(zero_copy_only=False)[usable]
    first, last = (training_batches(lengths, usable[rows], stage.training) for rows in (outranked, ~outranked))
    arguments = training_arguments(stage, work, dtype, lora=isinstance(model, PeftModel))
    if first:  # The learning rate must not have decayed by the time that the better labels come.
        arguments.lr_scheduler_type = "warmup_stable_decay"
        arguments.lr_scheduler_kwargs = {"num_decay_steps": len(last) // arguments.world_size, "decay_type": "linear"}
    trainer = Trainer(
        model,
        arguments,
        # We pass whole batches, because the Trainer's own grouping by length changes its order after a resume.
        train_dataset=first + last,
        data_collator=collate,
        compute_loss_func=_cross_entropy,
        callbacks=[_Progress(stage.name, on_checkpoint)],
    )
    trainer.remove_callback(PrinterCallback)
    checkpoint = _last_checkpoint(work)
    if checkpoint:
        log.info("Stage %s resumes from %s", stage.name, Path(checkpoint).name)
    elif is_reranker(base_config(stage)):
        rows = np.random.default_rng(0).permutation(usable)[:FITTING_PAIRS]
        fit_head(model, _logits(model, pairs, encode(rows))[:, 0], targets[rows])
    try:
        trainer.train(resume_from_checkpoint=checkpoint)
    except torch.OutOfMemoryError as error:
        fix = "Lower its training.batch_size or max_length, or give it a larger GPU."
        raise UserError(f"Training stage '{stage.name}' runs out of GPU memory. {fix}") from error
    if not all(parameter.isfinite().all() for parameter in model.parameters() if parameter.requires_grad):
        raise UserError(f"Training stage '{stage.name}' diverged to NaN. Lower its training.learning_rate.")
    if trainer.is_world_process_zero():
        model = trainer.accelerator.unwrap_model(model, keep_fp32_wrapper=False)
        if needs_cut_offs(targets[usable]) and not isinstance(model, PeftModel):  # A decoder's head has no bias.
            logits, bias = _logits(model, pairs, encode(usable)), last_linear(model).bias
            bias.data += bias.new_tensor(matching_biases(logits, targets[usable].mean(axis=0)))
        # With the LoRA adapters merged in, the saved model loads without PEFT and without the Hugging Face Hub.
        (merge_adapters(model, stage) if isinstance(model, PeftModel) else model).save_pretrained(work / "model")
        tokenizer.save_pretrained(work / "model")
        card.save(work / "model")


@torch.no_grad()
def _logits(model: torch.nn.Module, pairs: PairTokenizer, encoded: list[Tokens]) -> np.ndarray:
    forward, logits = Plain(model.eval(), pairs), np.empty((len(encoded), model.config.num_labels))
    for rows in forward.batches(encoded, BATCH_TOKENS[model.device.type]):
        logits[rows] = forward.logits([encoded[row] for row in rows]).cpu().numpy()
    return logits


def training_arguments(stage: Stage, work: Path, dtype: torch.dtype, lora: bool) -> TrainingArguments:
    training = stage.training
    on_gpu = torch.cuda.is_available()
    checkpointing = on_gpu if training.gradient_checkpointing is None else training.gradient_checkpointing
    # We use the deprecated name, because the oldest transformers that we support lacks the new one.
    warnings.filterwarnings("ignore", "`gradient_checkpointing` is deprecated")
    return TrainingArguments(
        output_dir=str(work),
        num_train_epochs=1,
        per_device_train_batch_size=1,
        learning_rate=training.learning_rate or (_LORA_LEARNING_RATE if lora else _ENCODER_LEARNING_RATE),
        warmup_steps=0.06,
        weight_decay=0.01,
        seed=training.seed,
        use_cpu=not on_gpu,
        bf16=dtype == torch.bfloat16,
        fp16=dtype == torch.float16,
        gradient_checkpointing=checkpointing,
        train_sampling_strategy="sequential",
        save_steps=training.checkpoint_steps,
        save_total_limit=2,
        logging_steps=20,
        disable_tqdm=True,
        remove_unused_columns=False,
        average_tokens_across_devices=False,
        ddp_find_unused_parameters=False,
    )


def _cross_entropy(outputs: Any, targets: torch.Tensor, **_: Any) -> torch.Tensor:
    return torch.nn.functional.cross_entropy(outputs.logits.float(), targets)


def _last_checkpoint(work: Path) -> str | None:
    """The newest checkpoint that was written completely."""
    folders = [marker.parent for marker in work.glob(f"checkpoint-*/{COMPLETE}")]
    return str(max(folders, key=lambda folder: int(folder.name.split("-")[1]))) if folders else None


class _Progress(TrainerCallback):
    """Shows a progress bar on standard error, and marks each checkpoint once it is completely written."""

    def __init__(self, name: str, on_checkpoint: OnCheckpoint) -> None:
        self._name, self._on_checkpoint = name, on_checkpoint

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._bar = tqdm(
            desc=self._name,
            total=state.max_steps,
            initial=state.global_step,
            unit="step",
            mininterval=1 if os.isatty(2) else 30,
            disable=not state.is_world_process_zero,
        )

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._bar.update()

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        if "loss" in logs:
            self._bar.set_postfix(loss=logs["loss"], refresh=False)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if torch.distributed.is_initialized():
            torch.distributed.barrier()
        if state.is_world_process_zero:
            checkpoint = Path(args.output_dir, f"checkpoint-{state.global_step}")
            if self._on_checkpoint:
                self._on_checkpoint(checkpoint)
            (checkpoint / COMPLETE).touch()

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._bar.close()
