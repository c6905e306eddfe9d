"""Times the fine-tuning of one stage, and compares it with the plain Trainer on padded random batches.

python -m benchmarks.training --data ../shared/data/homedepot

Both train MiniLM-L6 for one epoch, with the same pairs, batch size, learning rate and mixed precision.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, set_seed

from benchmarks.projects import EXAMPLE
from relcascade.cascade.bounds import standard_error
from relcascade.config.settings import Settings, load_settings
from relcascade.config.stages import Stage
from relcascade.models import CARD_FILE
from relcascade.models.scorer import Scorer
from relcascade.models.tuning.finetune import finetune
from relcascade.models.tuning.trainer import autocast_dtype, training_arguments


def plain_trainer(settings: Settings, stage: Stage, examples: pd.DataFrame, folder: Path) -> None:
    set_seed(stage.training.seed)
    tokenizer = AutoTokenizer.from_pretrained(stage.model)
    model = AutoModelForSequenceClassification.from_pretrained(
        stage.model, num_labels=settings.scale.size, ignore_mismatched_sizes=True
    )
    rows = [
        {**tokenizer(row.query, row.product_text, truncation=True, max_length=stage.max_length), "label": row.grade}
        for row in examples.itertuples()
    ]
    arguments = training_arguments(stage, folder, autocast_dtype(stage), lora=False)
    arguments.per_device_train_batch_size, arguments.train_sampling_strategy = stage.training.batch_size, "random"
    arguments.logging_strategy = "no"
    trainer = Trainer(model, arguments, train_dataset=rows, processing_class=tokenizer)
    trainer.train()
    trainer.save_model()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--pairs", type=int, default=12_000)
    arguments = parser.parse_args()
    settings = load_settings(EXAMPLE)
    rated = pd.read_csv(arguments.data / "labels.csv", encoding="latin-1").sample(arguments.pairs, random_state=0)
    grades = np.digitize(rated["relevance"], settings.scale.cut_points)
    examples = rated.rename(columns={"search_term": "query", "product_title": "product_text"})
    examples = examples.assign(grade=grades, target=list(np.eye(settings.scale.size)[grades]))
    truth, speeds, right = pd.read_parquet(arguments.data / "truth.parquet"), {}, {}
    with tempfile.TemporaryDirectory() as work:
        for name, way in {"relcascade": finetune, "plain": plain_trainer}.items():
            start = time.perf_counter()
            way(settings, settings.stages[1], examples, Path(work, name))  # type: ignore[operator]
            speeds[name] = len(examples) / (time.perf_counter() - start)
        shutil.copy(Path(work, "relcascade", CARD_FILE), Path(work, "plain"))
        for name in speeds:
            scores = Scorer(Path(work, name)).score(truth["query"].tolist(), truth["product_title"].tolist())
            right[name] = (scores.probabilities.argmax(axis=1) == truth["grade"].to_numpy()).astype(float)
            print(f"{name}: {speeds[name]:.0f} pairs a second, accuracy {right[name].mean():.4f}")
    lead = right["relcascade"] - right["plain"]
    error = standard_error(lead, pd.factorize(truth["query"])[0])
    print(f"{speeds['relcascade'] / speeds['plain']:.2f}x on {torch.get_num_threads()} threads")
    print(f"Difference in accuracy: {lead.mean():+.4f} +- {1.96 * error:.4f}")


if __name__ == "__main__":
    main()
