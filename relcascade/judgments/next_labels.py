"""Chooses the pairs of the search log that people should label next, for `relcascade export next`."""

import logging
from datetime import date
from pathlib import Path

import pandas as pd

from relcascade.cascade.acquisition import most_informative
from relcascade.errors import UserError
from relcascade.judgments import sheets
from relcascade.models.card import Card
from relcascade.scoring.pairs import score_pairs
from relcascade.scoring.stage_models import require_matching_settings, trained_model
from relcascade.sources.sample import sample_pairs
from relcascade.tables.history import HUMAN_LABELS
from relcascade.warehouse.store import Warehouse

log = logging.getLogger(__name__)

_CANDIDATES_FOR_A_PAIR = 8
_PAIR = ["query", "product_id"]


def export_next(warehouse: Warehouse, count: int, first: date | None, last: date | None, path: Path) -> int:
    """Writes the sheet, and returns the number of its pairs.

    Held-out queries get their usual share of the sheet, drawn at random, so that they still measure a release fairly.
    """
    settings = warehouse.settings
    labels = warehouse.read(HUMAN_LABELS, purpose="train").select("normalized_query", "product_id").distinct()
    labelled = pd.MultiIndex.from_frame(labels.toArrow().to_pandas())
    wanted = count * _CANDIDATES_FOR_A_PAIR
    pairs = sample_pairs(warehouse.spark, settings, wanted + len(labelled), first=first, last=last)
    pairs = pairs[~pd.MultiIndex.from_frame(pairs[_PAIR]).isin(labelled)][:wanted]
    if pairs.empty:
        raise UserError("The log has no unlabelled pair on those days. Give other days with --from and --to.")
    held_out = pairs[:count].query("split != 'train'")
    chosen = pd.concat([held_out, _choose(warehouse, pairs.query("split == 'train'"), count - len(held_out))])
    rows = chosen.sort_values(["query", "input_key"])[["query", "product_text", "locale", "product_id"]]
    sheets.write_sheet(iter(rows.to_dict("records")), sheets.RatingPurpose("train"), settings.scale, path)
    return len(rows)


def _choose(warehouse: Warehouse, candidates: pd.DataFrame, count: int) -> pd.DataFrame:
    settings = warehouse.settings
    if not 0 < count < len(candidates):
        return candidates[:count]
    if not Card.exists(Path(settings.storage.models, settings.stages[-1].name)):
        log.info("No model is trained yet, so the pairs are drawn at random.")
        return candidates[:count]
    require_matching_settings(settings, model := trained_model(settings, settings.stages[-1]))
    probabilities = score_pairs(warehouse, [model], candidates)[:, 0]
    return candidates.iloc[most_informative(probabilities, candidates["query"].to_numpy(), count)]
