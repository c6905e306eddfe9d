"""Fine-tunes one stage with the Hugging Face Trainer."""

import gc
import logging
import os
import shutil
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from peft import PeftModel
from tqdm import tqdm
from transformers import Trainer, TrainerCallback, TrainingArguments, set_seed
from transformers.trainer_callback import PrinterCallback

from relcascade.config.settings import Settings
from relcascade.config.stages import Stage
from relcascade.errors import UserError
from relcascade.models.batching import BATCH_TOKENS, training_batches
from relcascade.models.card import Card, model_lock
from relcascade.models.fingerprint import fingerprint, moved_with_project, recipe
from relcascade.models.forward import Plain
from relcascade.models.pretrained import base_config, load_trainable
from relcascade.models.reranker_head import FITTING_PAIRS, fit_head, is_reranker
from relcascade.models.scorer import working_gpus
from relcascade.models.tokens import PairTokenizer, Tokens

log = logging.getLogger(__name__)

_ENCODER_LEARNING_RATE = 5e-5
_LORA_LEARNING_RATE = 2e-4
_COMPLETE = "complete"


def finetune(
    settings: Settings,
    stage: Stage,
    examples: pd.DataFrame,
    folder: Path,
    processes: int | None = None,
    teacher_labels: pd.DataFrame | None = None,
) -> bool:
    """Trains the stage into `folder`, with one process for each GPU. Returns False if the model was up to date.

    `examples` has the columns `query`, `product_text` and `target`, which is a probability for each grade. To distil,
    pass `teacher_labels` with the same columns, and the stage trains on those. An interrupted training resumes.

    If `examples` has the column `outranked`, the model learns those rows first, so that the others have the last word.
    """
    card = Card(
        template=settings.template,
        scale=settings.scale,
        split=settings.labels.split,
        max_length=stage.max_length,
        match_marks=stage.match_marks,
        base_model=stage.model,
        kept_layers=stage.kept_layers,
        fingerprint=fingerprint(examples, recipe(stage, settings.template)),
        distilled_from=None if teacher_labels is None else fingerprint(teacher_labels),
    )
    if Card.exists(folder) and _is_up_to_date(folder, card, stage, examples):
        return False
    examples = examples if teacher_labels is None else teacher_labels
    work = folder.with_name(f".{folder.name}-{card.fingerprint}-{card.distilled_from}")
    work.mkdir(parents=True, exist_ok=True)
    processes = processes or working_gpus()
    if processes > 1:
        (work / "rendezvous").unlink(missing_ok=True)
        torch.multiprocessing.spawn(_train_in_group, (processes, stage, card, examples, work), processes)
    else:
        _train(stage, card, examples, work)
        gc.collect()  # Distilling scores with this model next, in another process that may need the same GPU.
        torch.cuda.empty_cache()
    with model_lock(folder):
        shutil.rmtree(folder, ignore_errors=True)
        (work / "model").rename(folder)
    for checkpoints in folder.parent.glob(f".{folder.name}-*"):
        shutil.rmtree(checkpoints)
    return True


def _is_up_to_date(folder: Path, wanted: Card, stage: Stage, examples: pd.DataFrame) -> bool:
    stored = Card.load(folder)
    if moved_with_project(stored.base_model, stage.model, folder):
        old_recipe = recipe(stage.model_copy(update={"model": stored.base_model}), wanted.template)
        old_place = {"base_model": stored.base_model, "fingerprint": fingerprint(examples, old_recipe)}
        wanted = wanted.model_copy(update=old_place)
    return stored == wanted


def _train_in_group(rank: int, size: int, stage: Stage, card: Card, examples: pd.DataFrame, work: Path) -> None:
    # The processes find each other through a file and communicate over loopback, so nothing listens on the network.
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(size), LOCAL_WORLD_SIZE=str(size))
    os.environ.update(MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    backend = "nccl" if torch.cuda.is_available() else "gloo"
    torch.distributed.init_process_group(backend, (work / "rendezvous").as_uri(), rank=rank, world_size=size)
    _train(stage, card, examples, work)
    torch.distributed.destroy_process_group()


def autocast_dtype(stage: Stage) -> torch.dtype:
    """The half-precision type that this machine supports natively, or float32 if it has none."""
    if not stage.training.mixed_precision:
        return torch.float32
    if torch.cuda.is_available():
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def _train(stage: Stage, card: Card, examples: pd.DataFrame, work: Path) -> None:
    set_seed(stage.training.seed)
    dtype = autocast_dtype(stage)
    model, tokenizer = load_trainable(stage, card.scale, dtype if torch.cuda.is_available() else torch.float32)
    pairs = PairTokenizer(tokenizer, model.config, card.template.prompt, card.max_length, card.match_marks)
    encoded = pairs.encode(examples["query"].tolist(), examples["product_text"].tolist())
    lengths = np.array([len(tokens.ids) for tokens in encoded])
    targets = torch.tensor(np.stack(examples["target"]), dtype=torch.float32)
    usable = np.flatnonzero(lengths <= pairs.max_positions)

    def collate(parts: list[np.ndarray]) -> dict[str, torch.Tensor]:
        rows = np.concatenate(parts)
        return {**pairs.pad([encoded[row] for row in rows]), "labels": targets[rows]}

    outranked = np.asarray(examples.get("outranked", np.zeros(len(examples), bool)))[usable]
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
        callbacks=[_Progress(stage.name)],
    )
    trainer.remove_callback(PrinterCallback)
    checkpoint = _last_checkpoint(work)
    if checkpoint:
        log.info("Stage %s resumes from %s", stage.name, Path(checkpoint).name)
    elif is_reranker(base_config(stage)):
        rows = np.random.default_rng(0).permutation(usable)[:FITTING_PAIRS]
        fit_head(model, _reranker_scores(model, pairs, [encoded[row] for row in rows]), targets[rows].numpy())
    trainer.train(resume_from_checkpoint=checkpoint)
    if not all(parameter.isfinite().all() for parameter in model.parameters() if parameter.requires_grad):
        raise UserError(f"Training stage '{stage.name}' diverged to NaN. Lower its training.learning_rate.")
    if trainer.is_world_process_zero():
        model = trainer.accelerator.unwrap_model(model, keep_fp32_wrapper=False)
        # With the LoRA adapters merged in, the saved model loads without PEFT and without the Hugging Face Hub.
        (model.merge_and_unload() if isinstance(model, PeftModel) else model).save_pretrained(work / "model")
        tokenizer.save_pretrained(work / "model")
        card.save(work / "model")


@torch.no_grad()
def _reranker_scores(model: torch.nn.Module, pairs: PairTokenizer, encoded: list[Tokens]) -> np.ndarray:
    forward, scores = Plain(model.eval(), pairs), np.empty(len(encoded))
    for rows in forward.batches(encoded, BATCH_TOKENS[model.device.type]):
        scores[rows] = forward.logits([encoded[row] for row in rows])[:, 0].cpu().numpy()
    return scores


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
    folders = [marker.parent for marker in work.glob(f"checkpoint-*/{_COMPLETE}")]
    return str(max(folders, key=lambda folder: int(folder.name.split("-")[1]))) if folders else None


class _Progress(TrainerCallback):
    """Shows a progress bar on standard error, and marks each checkpoint once it is completely written."""

    def __init__(self, name: str) -> None:
        self._name = name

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
        Path(args.output_dir, f"checkpoint-{state.global_step}", _COMPLETE).touch()

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._bar.close()
