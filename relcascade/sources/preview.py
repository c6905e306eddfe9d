"""A few rows of each source as they were read, for `relcascade doctor`."""

from datetime import date

import pandas as pd
from pyspark.sql import DataFrame, SparkSession

from relcascade.config.settings import Settings
from relcascade.errors import UserError
from relcascade.sources.products import SNAPSHOT_ADVICE, Products
from relcascade.sources.results import log_days, readable, scan_log
from relcascade.sources.table import explained_read_errors
from relcascade.sources.unreadable import count_unreadable
from relcascade.terminal import table
from relcascade.warehouse.frames import collect_dicts

_ROWS = 3
_CELL_CHARACTERS = 40


@explained_read_errors()
def preview_log(spark: SparkSession, settings: Settings) -> str:
    """Raises a UserError if the daily job could not read the log's last day."""
    last, days, undated = log_days(spark, settings)
    if last is None:
        raise UserError(undated or days)
    scanned = scan_log(spark, settings, last)
    unreadable = count_unreadable(spark, settings, last, scanned)
    rows = _first_rows(readable(scanned).drop("page"))
    text = "\n".join(filter(None, [days, unreadable.advice, rows and f"The first rows of {last}:\n{rows}"]))
    if unreadable.share > settings.checks.max_unreadable_share and settings.checks.blocks("unreadable_share"):
        raise UserError(text)
    return text


@explained_read_errors()
def preview_products(spark: SparkSession, settings: Settings) -> str:
    products = Products(spark, settings, date.max, settings.template)
    products.check()
    if not (rows := _first_rows(products.rows.drop("recency"))):
        raise UserError("It has no rows. Load it, or correct [sources.products].")
    advice = f"\n{SNAPSHOT_ADVICE}" if settings.sources.products.columns.day else ""
    return f"Its first rows:\n{rows}{advice}"


def _first_rows(frame: DataFrame) -> str:
    """Each slice, feature and template field gets a column. A column that is empty in all these rows is left out."""
    rows = pd.json_normalize(collect_dicts(frame.limit(_ROWS)))
    rows = rows.map(lambda value: "" if pd.isna(value) else str(value)[:_CELL_CHARACTERS])
    rows = rows.loc[:, (rows != "").any()]
    return table([name.split(".", 1)[-1] for name in rows], rows.to_numpy()) if rows.size else ""
