"""Reads the human labels as examples for training, fitting and certifying."""

import pandas as pd
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from relcascade.errors import UserError
from relcascade.tables.history import HUMAN_LABELS
from relcascade.tables.table import RATED_PAIR
from relcascade.warehouse.human_labels import current_grades, lower_median
from relcascade.warehouse.inputs import input_key, label_split, product_text
from relcascade.warehouse.store import Warehouse


def labelled_inputs(warehouse: Warehouse, *splits: str) -> pd.DataFrame:
    """One row per rated model input in the given splits, in order of `input_key`.

    `target` is the share of the input's ratings that gave each grade, and `grade` is their lower median. `slices` has
    the values of the columns in `labels.slices`.
    """
    settings = warehouse.settings
    slices = F.array(*(F.coalesce(F.col("text")[name], F.lit("")) for name in settings.labels.slices))
    missing_fields = F.array_except(F.lit(settings.template.fields), F.map_keys("text"))
    ratings = _ratings(warehouse, splits).withColumns(
        {"product_text": product_text(settings.template, "text"), "slices": slices.cast("array<string>")}
    )
    inputs = ratings.groupBy("normalized_query", "product_text", "split").agg(
        F.max(F.struct("labelled_at", "locale", "slices")).alias("last"),
        F.array(*(F.avg((F.col("grade") == each).cast("int")) for each in range(settings.scale.size))).alias("target"),
        lower_median(),
        F.collect_list(F.get(missing_fields, 0)).alias("missing_fields"),
    )
    rows = inputs.select(input_key().alias("input_key"), "*", "last.*").drop("last").toArrow().sort_by("input_key")
    examples = rows.to_pandas().rename(columns={"normalized_query": "query"})
    if len(fields := examples.pop("missing_fields").explode().dropna()):
        raise UserError(
            f"template.product has the field {{{fields.iloc[0]}}}, and {len(fields):,} labels were imported "
            "without it. Import their files again, with that column."
        )
    return examples


def _ratings(warehouse: Warehouse, splits: tuple[str, ...]) -> DataFrame:
    """A later import replaces the ratings that it repeats. A rating that did not change keeps its first date."""
    settings, labels = warehouse.settings, warehouse.read(HUMAN_LABELS, purpose="train")
    if not (rating_values := [rating for (rating,) in labels.select("rating").distinct().collect()]):
        raise UserError("There are no human labels to train on. Run `relcascade import FILE` first.")
    labels = labels.withColumns({"split": label_split(settings.labels.split), "title": F.col("text")["title"]})
    first_date = F.min("labelled_at").over(Window.partitionBy(*RATED_PAIR, "rater", "title", "rating"))
    # We partition by query once, so that the two windows and the grouping after them need no further shuffle.
    labels = labels.where(F.col("split").isin(*splits)).repartition("normalized_query")
    current = current_grades(labels.withColumn("first_date", first_date), rating_values, settings.scale, "title")
    return current.withColumn("labelled_at", F.col("first_date"))
