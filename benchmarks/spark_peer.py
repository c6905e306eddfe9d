"""The usual way to run a cascade on Spark: `predict_batch_udf` around transformers, stage by stage.

It uses the release's models and routing, scores each of a day's distinct pairs once a stage, and writes Parquet. It
has no cache, checks or NDCG, and no Iceberg to load.
"""

import argparse
import json
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from pyspark.ml.functions import predict_batch_udf
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, FloatType

from relcascade.cascade.policy import Policy
from relcascade.config.settings import Settings, load_settings
from relcascade.release import Release, Releases
from relcascade.scoring.udfs import routing_udf
from relcascade.warehouse.session import start_spark


def load(folder: Path) -> Callable[..., np.ndarray]:
    """Returns a function that gives each pair's probabilities, followed by its share of the batch's seconds."""
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    model, tokenizer = AutoModelForSequenceClassification.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)

    @torch.inference_mode()
    def predict(queries: np.ndarray, titles: np.ndarray) -> np.ndarray:
        start = timeit.default_timer()
        texts = queries.ravel().tolist(), titles.ravel().tolist()
        inputs = tokenizer(*texts, padding=True, truncation="only_second", max_length=128, return_tensors="pt")
        probabilities = model(**inputs).logits.softmax(1).numpy()
        return np.c_[probabilities, np.full(len(queries), (timeit.default_timer() - start) / len(queries))]

    return predict


def best_batch_size(folder: Path, queries: np.ndarray, titles: np.ndarray) -> int:
    """Finds the fastest batch size on one core, which is what a Spark task has."""
    import torch

    predict, threads = load(folder), torch.get_num_threads()

    def seconds(size: int) -> float:
        return sum(
            predict(queries[n : n + size], titles[n : n + size])[:, -1].sum() for n in range(0, len(titles), size)
        )

    torch.set_num_threads(1)
    best = min((64, 32, 16, 8, 4), key=seconds)
    torch.set_num_threads(threads)
    return best


def _pairs(spark: SparkSession, settings: Settings, day: str) -> DataFrame:
    log, products = (spark.read.parquet(str(s.path)) for s in (settings.sources.results, settings.sources.products))
    shown = log.where(F.col("dt") == day).select(F.col("search_term").alias("query"), "sku").distinct()
    return shown.join(products, "sku", "inner").withColumn("history", F.array().cast("array<float>"))


def label_day(spark: SparkSession, settings: Settings, release: Release, day: str, sizes: list[int], out: Path) -> None:
    from benchmarks.spark_peer import load  # Workers can't import it from `__main__`, so we name its module.

    waiting, grades = _pairs(spark, settings, day), release.scale.size
    decide = routing_udf(Policy.model_validate(release.policy), grades)
    for stage, size in zip(release.stage_names, sizes, strict=True):
        folder = Path(Releases(settings.storage.releases).stage_location(release, stage))
        score = predict_batch_udf(partial(load, folder), return_type=ArrayType(FloatType()), batch_size=size)
        scored = waiting.repartition(spark.sparkContext.defaultParallelism).withColumn(
            "score", score("query", "name").alias("score")
        )
        scored = scored.withColumns(
            {"history": F.concat("history", F.slice("score", 1, grades)), "seconds": F.element_at("score", -1)}
        )
        path = str(out / f"day={day}" / f"stage={stage}")
        scored.select("query", "sku", "name", "history", "seconds").write.parquet(f"{path}/step=scores")
        decided = spark.read.parquet(f"{path}/step=scores").withColumn("decision", decide("history"))
        decided.select("*", "decision.outcome", "decision.grade").drop("decision").write.parquet(f"{path}/step=routed")
        waiting = spark.read.parquet(f"{path}/step=routed").where("outcome = 'deferred'")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", required=True)
    parser.add_argument("--days", nargs="+", required=True)
    parser.add_argument("--batch-sizes", type=json.loads, required=True)
    parser.add_argument("--out", type=Path, required=True)
    arguments, settings = parser.parse_args(), load_settings()
    release = Releases(settings.storage.releases).load(arguments.release)
    with start_spark(
        settings.model_copy(update={"spark": settings.spark.model_copy(update={"packages": ()})})
    ) as spark:
        for day in arguments.days:
            label_day(spark, settings, release, day, arguments.batch_sizes, arguments.out)
