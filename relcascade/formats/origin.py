"""Telling human ratings from those of models and clicks. Only human ratings may enter `human_labels`."""

import logging
from pathlib import Path

import pandas as pd

from relcascade.errors import UserError

log = logging.getLogger(__name__)

# Each format's reader names the model or other origin of a rating in this column. It is blank for a human rater.
MADE_BY = "relcascade_made_by"
OUR_MODEL = "relcascade's model"
# Exports include this note wherever the format has room for it, so that `import` can recognize them.
MODEL_NOTE = "Model-labelled by relcascade"


def human_ratings(rows: pd.DataFrame, path: Path, reviewed: bool) -> pd.DataFrame:
    """Leaves out ratings from models and clicks. Our own model's grades count as human once they are `reviewed`."""
    if MADE_BY not in rows:
        return rows
    is_human = rows[MADE_BY].isin(["", OUR_MODEL] if reviewed else [""])
    if not is_human.all():
        origins = rows[MADE_BY][~is_human].unique().tolist()
        cause = f"come from {' and '.join(origins)}, not from people."
        if OUR_MODEL in origins:
            cause += " If raters have checked every one of the model's grades, give --reviewed."
        if not is_human.any():
            raise UserError(f"The ratings in {path} {cause} Nothing was imported: `import` takes human ratings only.")
        log.warning("Left out %s of the ratings in %s. They %s", f"{(~is_human).sum():,}", path, cause)
    return rows[is_human].drop(columns=MADE_BY)
