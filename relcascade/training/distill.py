"""Makes the training data for distillation: the largest stage (the teacher) labels pairs from the search log."""

import logging

import numpy as np
import pandas as pd

from relcascade.scoring.pairs import INPUT_COLUMNS, score_pairs
from relcascade.scoring.stage_models import require_matching_settings, trained_model
from relcascade.training.examples import unlabelled_inputs
from relcascade.warehouse.store import Warehouse

log = logging.getLogger(__name__)

# A label's weight in its pair's target. The teacher gets the rest, because it is less noisy than one rating.
_LABEL_SHARE = 0.25


def label_with_teacher(warehouse: Warehouse, examples: pd.DataFrame) -> pd.DataFrame:
    """Returns the labelled examples and a sample of unlabelled pairs, each with a `target` from the teacher."""
    settings = warehouse.settings
    teacher = trained_model(settings, settings.stages[-1])
    require_matching_settings(settings, teacher)
    # Held-out queries are left out even if they have no labels yet, because the certificate is tested on them.
    unlabelled = unlabelled_inputs(warehouse, settings.distillation.pairs, ["train"], examples)
    log.info("Stage %s labels %s pairs of the log for the cheaper stages", teacher.stage.name, f"{len(unlabelled):,}")
    inputs = pd.concat([examples[INPUT_COLUMNS], unlabelled[INPUT_COLUMNS]], ignore_index=True)
    targets = score_pairs(warehouse, [teacher], inputs)[:, 0]
    labelled = np.flatnonzero(~examples["outranked"])
    targets[labelled] += _LABEL_SHARE * (np.stack(examples["target"])[labelled] - targets[labelled])
    return inputs.assign(target=list(targets))
