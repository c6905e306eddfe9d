"""Human labels as examples for training, fitting and certifying."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from relcascade.errors import UserError
from relcascade.steps.people import grades_of
from relcascade.warehouse.inputs import input_key, label_split, product_text
from relcascade.warehouse.lasting import HUMAN_LABELS
from relcascade.warehouse.store import Warehouse


def _current(labels: DataFrame) -> DataFrame:
    """A corrected or grown file replaces the ratings that it repeats. An unchanged one keeps its first date."""
    pair = [*map(F.col, ("locale", "normalized_query", "product_id")), F.col("text")["title"]]
    pair.append(F.coalesce("rater", F.lit("")))
    latest = F.max("imported_at").over(Window.partitionBy(*pair))
    first_date = F.min("labelled_at").over(Window.partitionBy(*pair, "rating"))
    return labels.withColumns({"latest": latest, "labelled_at": first_date}).where("imported_at = latest")


def _ratings(warehouse: Warehouse, splits: Sequence[str]) -> pd.DataFrame:
    settings, labels = warehouse.settings, warehouse.read(HUMAN_LABELS, purpose="train")
    if labels.isEmpty():
        raise UserError("There are no human labels to train on. Run `relcascade import FILE` first.")
    fields = F.array(*map(F.lit, settings.template.fields))
    rows = _current(labels).withColumn("split", label_split(settings.labels.split)).where(F.col("split").isin(*splits))
    rows = rows.withColumn("product_text", product_text(settings.template, "text")).select(
        input_key().alias("input_key"),
        F.col("normalized_query").alias("query"),
        *("product_text", "locale", "split", "rating", "labelled_at", "text"),
        F.get(F.array_except(fields, F.map_keys("text")), 0).alias("lacking"),
    )
    ratings = rows.toArrow().to_pandas(maps_as_pydicts="strict")
    if len(lacking := ratings.pop("lacking").dropna()):
        raise UserError(
            f"template.product has the field {{{lacking.iloc[0]}}}, and {len(lacking):,} labels were imported "
            "without it. Import their files again, with that column."
        )
    return ratings


def labelled_inputs(warehouse: Warehouse, *splits: str) -> pd.DataFrame:
    """One row per rated model input in the given splits, in order of `input_key`.

    `target` is the share of its ratings that gave each grade, and `grade` their lower median.
    """
    settings, ratings = warehouse.settings, _ratings(warehouse, splits)
    grades = ratings["rating"].map(grades_of(ratings["rating"].unique(), settings.scale))
    inputs = ratings.sort_values(["input_key", "labelled_at", "locale"]).drop_duplicates("input_key", keep="last")
    counts = np.zeros((len(inputs), settings.scale.size))
    np.add.at(counts, (pd.Index(inputs["input_key"]).get_indexer(ratings["input_key"]), grades.to_numpy(int)), 1)
    totals = counts.sum(axis=1, keepdims=True)
    median = (2 * counts.cumsum(axis=1) >= totals).argmax(axis=1)
    return inputs.drop(columns="rating").assign(grade=median, target=list(counts / totals)).reset_index(drop=True)
