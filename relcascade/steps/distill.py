"""Teaching the cheaper stages with the largest one's probabilities, on pairs that the warehouse holds."""

import logging
from datetime import timedelta

import numpy as np
import pandas as pd
from pyspark.sql import functions as F

from relcascade.errors import UserError
from relcascade.release import Releases
from relcascade.steps.held_out import probabilities
from relcascade.steps.models import require_fitting_card, trained_model
from relcascade.warehouse.inputs import label_split
from relcascade.warehouse.store import Warehouse
from relcascade.warehouse.working import PAIRS, RUNS

log = logging.getLogger(__name__)

# Where a pair has a human label, that label's share of the target. One rating is noisier than the teacher.
_HUMAN_SHARE = 0.25


def taught_examples(warehouse: Warehouse, examples: pd.DataFrame) -> pd.DataFrame:
    """The labelled examples and the unlabelled pairs, with targets from the trained largest stage."""
    settings = warehouse.settings
    unlabelled = _unlabelled(warehouse)
    unlabelled = unlabelled[~unlabelled["input_key"].isin(examples["input_key"])]
    log.info("The teacher is stage %s, with %s unlabelled pairs", settings.stages[-1].name, f"{len(unlabelled):,}")
    inputs = pd.concat([examples[unlabelled.columns], unlabelled], ignore_index=True)
    teacher = trained_model(settings, settings.stages[-1])
    require_fitting_card(settings, teacher)
    targets = probabilities(warehouse, [teacher], inputs)[:, 0]
    targets[: len(examples)] += _HUMAN_SHARE * (np.stack(examples["target"]) - targets[: len(examples)])
    return inputs.assign(target=list(targets))


def _unlabelled(warehouse: Warehouse) -> pd.DataFrame:
    """A stable sample from the latest days. Held-out queries are left out, whether or not they have labels yet."""
    settings = warehouse.settings
    releases = Releases(settings.storage.releases)
    # A run's product text is that of its release's template.
    fitting = [release.name for release in releases.readable() if release.template == settings.template]
    runs = warehouse.read(RUNS).where(F.col("release").isin(fitting))
    latest = runs.agg(F.max("day")).collect()[0][0]
    if latest is None:
        raise UserError(
            "Distilling needs unlabelled pairs, and no day has run with this template. "
            "Run `relcascade train`, `calibrate` and some days first."
        )
    recent = warehouse.read(PAIRS).where(F.col("day") > F.lit(latest - timedelta(days=settings.distillation.days)))
    pairs = recent.join(runs, ["day", "run_id"], "left_semi").where(label_split(settings.labels.split) == "train")
    inputs = pairs.select("input_key", F.col("normalized_query").alias("query"), "product_text").distinct()
    return inputs.orderBy("input_key").limit(settings.distillation.pairs).toArrow().to_pandas()
