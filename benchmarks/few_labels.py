"""Compares the `small` preset's largest stage with the same reranker untouched, when both have few labels.

python -m benchmarks.few_labels --data ../shared/data/homedepot

The stage trains on three quarters of the labels, as `train` does. The untouched model uses all of them, in two
ways: a logistic regression on its score, and cut-offs that give each grade as often as the labels do.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from benchmarks.label_curves import home_depot, kappa, preset_stage, probabilities, trained
from relcascade.models.forward import FastEncoder
from relcascade.models.tokens import PairTokenizer


@torch.inference_mode()
def reranker_scores(name: str, pairs: pd.DataFrame) -> np.ndarray:
    model = AutoModelForSequenceClassification.from_pretrained(name).eval()
    tokenizer = PairTokenizer(AutoTokenizer.from_pretrained(name), model.config, "", 128)
    encoded = tokenizer.encode(pairs["query"].tolist(), pairs["product_text"].tolist())
    forward, scores = FastEncoder(model, tokenizer), np.empty((len(pairs), 1))
    for rows in forward.batches(encoded, 1024):
        scores[rows] = forward.logits([encoded[row] for row in rows]).numpy()
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--labels", type=int, nargs="+", default=[300, 1000])
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    (settings, labels, test), stage = home_depot(arguments.data), preset_stage("medium")
    test_scores, rows = reranker_scores(stage.model, test), []
    for count in arguments.labels:
        for seed in range(arguments.seeds):
            queries = labels["query"].drop_duplicates().sample(frac=1, random_state=seed)
            drawn = labels.set_index("query").loc[queries][:count].reset_index()
            scores = reranker_scores(stage.model, drawn)
            cut_offs = np.quantile(scores, np.bincount(drawn["grade"]).cumsum()[:-1] / count)
            with trained(settings, stage, drawn[: count * 3 // 4]) as scorer:
                ways = {
                    "regression": LogisticRegression().fit(scores, drawn["grade"]).predict(test_scores),
                    "cut-offs": np.digitize(test_scores[:, 0], cut_offs),
                    "trained": probabilities(scorer, test).argmax(axis=1),
                }
            rows += [(count, way, kappa(each, test), (each == test["grade"]).mean()) for way, each in ways.items()]
            print(rows[-len(ways) :], flush=True)
    table = pd.DataFrame(rows, columns=["labels", "way", "kappa", "accuracy"])
    print(table.groupby(["labels", "way"]).agg(["mean", "min", "max"]).round(3).to_string())


if __name__ == "__main__":
    main()
