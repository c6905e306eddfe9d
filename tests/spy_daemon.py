"""Spark's Python daemon, made to log each model load and each row that reaches a model."""

import json
import os
from pathlib import Path

from relcascade.models.scorer import Scorer
from relcascade.warehouse.daemon import serve

load, score = Scorer.__init__, Scorer.score


def note(**event):
    with Path(os.environ["RELCASCADE_SPY_LOG"]).open("a") as log:
        log.write(json.dumps({"pid": os.getpid(), **event}) + "\n")


def noting_load(self, folder, *arguments):
    self.stage = folder.name
    note(stage=self.stage, rows=None)
    load(self, folder, *arguments)


def noting_score(self, queries, products):
    note(stage=self.stage, rows=list(zip(queries, products, strict=True)))
    return score(self, queries, products)


if __name__ == "__main__":
    Scorer.__init__, Scorer.score = noting_load, noting_score
    models = (f"transformers.models.{name}.modeling_{name}" for name in ("bert", "gemma", "llama"))
    serve("relcascade.scoring.udfs", "relcascade.metrics.on_spark", *models)
