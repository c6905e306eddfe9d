"""Chooses the pairs of the search log that people should label next, for `relcascade export next`."""

from datetime import date
from pathlib import Path

import pandas as pd

from relcascade.cascade.acquisition import spread_over_queries
from relcascade.errors import UserError
from relcascade.judgments import sheets
from relcascade.sources.sample import sample_pairs
from relcascade.tables.history import HUMAN_LABELS
from relcascade.warehouse.store import Warehouse

_CANDIDATES_FOR_A_PAIR = 8
_PAIR = ["query", "product_id"]


def export_next(warehouse: Warehouse, count: int, first: date | None, last: date | None, path: Path) -> int:
    """Writes the sheet, and returns the number of its pairs."""
    settings = warehouse.settings
    labels = warehouse.read(HUMAN_LABELS, purpose="train").select("normalized_query", "product_id").distinct()
    labelled = pd.MultiIndex.from_frame(labels.toArrow().to_pandas())
    wanted = count * _CANDIDATES_FOR_A_PAIR
    pairs = sample_pairs(warehouse.spark, settings, wanted + len(labelled), first=first, last=last)
    pairs = pairs[~pd.MultiIndex.from_frame(pairs[_PAIR]).isin(labelled)][:wanted]
    if pairs.empty:
        raise UserError("The log has no unlabelled pair on those days. Give other days with --from and --to.")
    pairs = pairs.sample(frac=1, random_state=0)  # Otherwise the sheet would repeat the pairs that `bootstrap` drew.
    chosen = pairs.iloc[spread_over_queries(pairs["query"], labelled.get_level_values(0).to_series(), count)]
    rows = chosen.sort_values(["query", "input_key"])[["query", "product_text", "locale", "product_id"]]
    sheets.write_sheet(iter(rows.to_dict("records")), sheets.RatingPurpose("train"), settings.scale, path)
    return len(rows)
