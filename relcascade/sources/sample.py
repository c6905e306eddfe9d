"""Draws pairs straight from the search log, so that labelling and distilling can start before any day has run."""

import logging
from collections.abc import Sequence
from datetime import date, datetime
from itertools import accumulate
from zoneinfo import ZoneInfo

import pandas as pd
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from relcascade.config.settings import Settings
from relcascade.errors import UserError
from relcascade.sources.products import Products
from relcascade.sources.rejection import validate_rows
from relcascade.sources.results import describe_days, open_log, readable, scan_log
from relcascade.sources.table import explained_read_errors
from relcascade.warehouse.inputs import input_key, label_split

log = logging.getLogger(__name__)

SPLITS = ("train", "fit", "certify")
# A log repeats its pairs, so we read this many rows for each distinct pair that we want.
_ROWS_FOR_A_PAIR = 50


def sample_pairs(
    spark: SparkSession,
    settings: Settings,
    count: int,
    splits: Sequence[str] = SPLITS,
    first: date | None = None,
    last: date | None = None,
) -> pd.DataFrame:
    """Returns up to `count` distinct model inputs whose queries are in `splits`, from the log's days up to `last`.

    Each has `input_key`, the normalized `query`, `product_text`, `split`, `locale` and `product_id`. They come in order
    of their hash, so the draw is random and repeatable, and a larger draw from the same days extends a smaller one.
    """
    if first and last and first > last:
        raise UserError(f"--from {first} is after --to {last}. Swap them.")
    with explained_read_errors():
        first, last = (first, last) if first and last else _latest_days(spark, settings, count, first, last)
        log.info("Drawing pairs from the log's days from %s to %s.", first, last)
        shown = readable(scan_log(spark, settings, first, last)).where("product_id IS NOT NULL")
        pairs = shown.select("locale", "query", "product_id").distinct()
        products = Products(spark, settings, last, settings.template)
        products.check(pairs)
        # A pair is worth labelling wherever it was shown, so no rule about its position or traffic applies.
        unplaced = {"position": F.lit("1"), "impressions": F.lit("1"), "slices": F.lit(None).cast("map<string,string>")}
        rows = validate_rows(pairs.withColumns(unplaced), products.rows, settings.template).where("reason IS NULL")
        rows = rows.withColumn("split", label_split(settings.labels.split)).where(F.col("split").isin(*splits))
        inputs = rows.groupBy("normalized_query", "product_text", "split").agg(
            F.min(F.struct("locale", "product_id")).alias("pair")
        )
        query = F.col("normalized_query").alias("query")
        inputs = inputs.select(input_key().alias("input_key"), query, "product_text", "split", "pair.*")
        return inputs.orderBy("input_key").limit(count).toArrow().to_pandas()


def _latest_days(
    spark: SparkSession, settings: Settings, count: int, first: date | None, last: date | None
) -> tuple[date, date]:
    """Goes back from the log's last day, until there are rows enough or `distillation.days` days."""
    table = open_log(spark, settings)
    days = table.frame.select(table.day(settings.sources.results.columns.day).alias("day"))
    sizes = days.where(F.col("day").between(str(first or date.min), str(last or date.max))).groupBy("day").count()
    if not (latest := sizes.orderBy(F.desc("day")).limit(settings.distillation.days).collect()):
        raise UserError(f"[sources.results] has no rows on those days. {describe_days(spark, settings)}")
    # Today's rows are still arriving, so they would change the draw between a command and its repeat.
    today = datetime.now(ZoneInfo(settings.sources.time_zone)).date()
    latest = [row for row in latest if last or row["day"] < today] or latest
    too_few = sum(total < count * _ROWS_FOR_A_PAIR for total in accumulate(row["count"] for row in latest))
    return first or latest[: too_few + 1][-1]["day"], latest[0]["day"]
