"""One stage of one run: score the inputs that wait for it, then route them from the committed scores."""

import logging
import math

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from relcascade.cascade.policy import Policy
from relcascade.quality.scores import unscored_check
from relcascade.release import Release, Releases
from relcascade.steps.checks import enforce
from relcascade.steps.models import released_model
from relcascade.steps.scores import INPUT, scores_for
from relcascade.steps.udfs import routing_udf
from relcascade.warehouse.frames import persisting
from relcascade.warehouse.run import Run
from relcascade.warehouse.store import Warehouse
from relcascade.warehouse.working import DECISIONS, DEFERRED_PAIRS, PAIRS

log = logging.getLogger(__name__)


def score_stage(warehouse: Warehouse, run: Run, name: str) -> None:
    settings = warehouse.settings
    release = Releases(settings.storage.releases).load(run.release)
    index = release.stage_names.index(name)
    with persisting() as keep:
        waiting = keep(_waiting(warehouse, run, release, index))
        scores = scores_for(warehouse, released_model(settings, release, release.stages[index]), waiting, run.run_id)
        warehouse.replace_run(DECISIONS, run, _decide(waiting, scores, run, release), stage=name)
        decisions = warehouse.read_run(DECISIONS, run, stage=name)
        is_deferred = F.col("outcome") == "deferred"
        inputs, answered, cached, deferred = decisions.agg(
            F.count("*"), F.count("probabilities"), F.count_if("cached"), F.count_if(is_deferred)
        ).collect()[0]
        enforce(warehouse, run, f"score_{name}", [unscored_check(name, inputs, answered, settings.checks)])
        if index + 1 < len(release.stages):
            onward = waiting.join(decisions.where(is_deferred), "input_key", "inner")
            onward = onward.select(*INPUT, _history(release).alias("history"))
            warehouse.replace_run(DEFERRED_PAIRS, run, onward, stage=release.stage_names[index + 1])
    log.info("Stage %s: %s inputs, %s cached, %s deferred", name, f"{inputs:,}", f"{cached:,}", f"{deferred:,}")


def _waiting(warehouse: Warehouse, run: Run, release: Release, index: int) -> DataFrame:
    if index > 0:
        return warehouse.read_run(DEFERRED_PAIRS, run, stage=release.stage_names[index])
    inputs = warehouse.read_run(PAIRS, run).select(*INPUT).distinct()
    return inputs.withColumn("history", F.array().cast("array<float>"))


def _history(release: Release) -> Column:
    """The earlier stages' probabilities and this one's, which are NaN where the model gave none."""
    no_answer = F.array_repeat(F.lit(math.nan).cast("float"), release.scale.size)
    return F.concat("history", F.coalesce("probabilities", no_answer))


def _decide(waiting: DataFrame, scores: DataFrame, run: Run, release: Release) -> DataFrame:
    decide = routing_udf(Policy.model_validate(release.policy), release.scale.size)
    cached = F.coalesce(F.col("run_id") != run.run_id, F.lit(False))
    rows = waiting.join(scores, "input_key", "left").select(
        "input_key",
        "probabilities",
        "truncated",
        cached.alias("cached"),
        F.coalesce(F.when(~cached, F.col("seconds")), F.lit(0.0)).alias("seconds"),
        decide(_history(release)).alias("decision"),
    )
    return rows.select("*", "decision.*").drop("decision")
