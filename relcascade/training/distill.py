"""Makes the training data for distillation: the largest stage (the teacher) labels pairs from recent days."""

import logging
from datetime import timedelta

import numpy as np
import pandas as pd
from pyspark.sql import functions as F

from relcascade.errors import UserError
from relcascade.release import Releases
from relcascade.scoring.stage_models import require_fitting_card, trained_model
from relcascade.tables.working import PAIRS, RUNS
from relcascade.training.held_out import score_pairs
from relcascade.warehouse.inputs import label_split
from relcascade.warehouse.store import Warehouse

log = logging.getLogger(__name__)

# A human label's weight in its pair's target. The teacher gets the rest, because it is less noisy than one rating.
_HUMAN_SHARE = 0.25


def label_with_teacher(warehouse: Warehouse, examples: pd.DataFrame) -> pd.DataFrame:
    """Returns the labelled examples and a sample of unlabelled pairs, each with a `target` from the teacher."""
    settings = warehouse.settings
    unlabelled = _unlabelled(warehouse)
    unlabelled = unlabelled[~unlabelled["input_key"].isin(examples["input_key"])]
    log.info("The teacher is stage %s, with %s unlabelled pairs", settings.stages[-1].name, f"{len(unlabelled):,}")
    inputs = pd.concat([examples[unlabelled.columns], unlabelled], ignore_index=True)
    teacher = trained_model(settings, settings.stages[-1])
    require_fitting_card(settings, teacher)
    targets = score_pairs(warehouse, [teacher], inputs)[:, 0]
    targets[: len(examples)] += _HUMAN_SHARE * (np.stack(examples["target"]) - targets[: len(examples)])
    return inputs.assign(target=list(targets))


def _unlabelled(warehouse: Warehouse) -> pd.DataFrame:
    """Draws a repeatable sample from the latest days. It leaves out held-out queries, even those without labels yet."""
    settings = warehouse.settings
    releases = Releases(settings.storage.releases)
    # A run stores product text in its release's template, so only runs with the current template are usable.
    same_template = [release.name for release in releases.readable() if release.template == settings.template]
    runs = warehouse.read(RUNS).where(F.col("release").isin(same_template))
    latest = runs.agg(F.max("day")).collect()[0][0]
    if latest is None:
        raise UserError(
            "Distilling needs unlabelled pairs, and no day has run with this template. "
            "First run `relcascade train` and `relcascade calibrate`, and then `relcascade run` for a few days."
        )
    recent = warehouse.read(PAIRS).where(F.col("day") > F.lit(latest - timedelta(days=settings.distillation.days)))
    pairs = recent.join(runs, ["day", "run_id"], "left_semi").where(label_split(settings.labels.split) == "train")
    inputs = pairs.select("input_key", F.col("normalized_query").alias("query"), "product_text").distinct()
    return inputs.orderBy("input_key").limit(settings.distillation.pairs).toArrow().to_pandas()
