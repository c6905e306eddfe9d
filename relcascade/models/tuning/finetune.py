"""Fine-tunes one stage on this host, with one process for each GPU."""

import gc
import os
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from relcascade.config.settings import Settings
from relcascade.config.stages import Stage
from relcascade.errors import UserError, user_message
from relcascade.folders import Folder
from relcascade.models.card import Card, model_lock
from relcascade.models.scorer import working_gpus
from relcascade.models.tuning.fingerprint import is_up_to_date, new_card
from relcascade.models.tuning.trainer import EXAMPLES, OnCheckpoint, train_model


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
    card = new_card(settings, stage, examples, teacher_labels)
    if Card.exists(folder) and is_up_to_date(Card.load(folder), card, stage, examples, folder):
        return False
    work = folder.with_name(f".{folder.name}-{card.training_id}")
    write_examples(examples if teacher_labels is None else teacher_labels, Folder(work))
    run_training(stage, card, work, processes)
    with model_lock(folder):
        shutil.rmtree(folder, ignore_errors=True)
        (work / "model").rename(folder)
    for checkpoints in folder.parent.glob(f".{folder.name}-*"):
        shutil.rmtree(checkpoints)
    return True


def write_examples(examples: pd.DataFrame, work: Folder) -> None:
    targets = np.stack(examples["target"]).astype(np.float32)
    columns = {name: pa.array(examples[name], pa.large_string()) for name in ("query", "product_text")}
    columns["target"] = pa.FixedSizeListArray.from_arrays(targets.ravel(), targets.shape[1])
    columns["outranked"] = pa.array(np.asarray(examples.get("outranked", np.zeros(len(examples))), bool))
    batch = pa.record_batch(columns)
    with work.writing(EXAMPLES) as file, pa.ipc.new_file(file, batch.schema) as writer:
        writer.write_batch(batch)


def run_training(
    stage: Stage,
    card: Card,
    work: Path,
    processes: int | None = None,
    gpus: Sequence[str] = (),
    on_checkpoint: OnCheckpoint = None,
) -> None:
    """Trains on the examples in `work`, into `work/model`. It uses all GPUs, unless `gpus` names some."""
    train = partial(train_model, stage, card, work, on_checkpoint)
    if (processes := processes or len(gpus) or working_gpus()) <= 1 and not gpus:
        train()
        if working_gpus():  # Distilling scores with this model next, in another process that may need the same GPU.
            gc.collect()
            torch.cuda.empty_cache()
        return
    (rendezvous := work / "rendezvous").unlink(missing_ok=True)
    try:
        torch.multiprocessing.spawn(_train_in_group, (processes, gpus, rendezvous, train), processes)
    except torch.multiprocessing.ProcessRaisedException as error:
        if message := user_message(error):
            raise UserError(message) from error
        raise


def _train_in_group(rank: int, size: int, gpus: Sequence[str], rendezvous: Path, train: Callable[[], None]) -> None:
    if gpus:  # CUDA reads this when it is first used, which is why named GPUs always get new processes.
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
    if size == 1:
        return train()
    # The processes find each other through a file and communicate over loopback, so nothing listens on the network.
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(size), LOCAL_WORLD_SIZE=str(size))
    os.environ.update(MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    backend = "nccl" if torch.cuda.is_available() else "gloo"
    torch.distributed.init_process_group(backend, rendezvous.absolute().as_uri(), rank=rank, world_size=size)
    train()
    return torch.distributed.destroy_process_group()
