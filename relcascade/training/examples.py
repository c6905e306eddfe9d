"""Gathers the pairs for training, fitting and certifying: those that people or an LLM labelled, and others."""

import logging
from collections.abc import Sequence

import pandas as pd
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from relcascade.errors import UserError
from relcascade.llm.answers import stored_answers
from relcascade.llm.prompt import Prompt
from relcascade.scoring.pairs import INPUT_COLUMNS
from relcascade.sources.sample import sample_pairs
from relcascade.tables.history import HUMAN_LABELS
from relcascade.tables.table import RATED_PAIR
from relcascade.warehouse.human_labels import current_grades, lower_median
from relcascade.warehouse.inputs import input_key, label_split, product_text
from relcascade.warehouse.store import Warehouse

log = logging.getLogger(__name__)

# With fewer held-out human labels than this, an LLM's labels say more about a release.
_ENOUGH_HUMAN_LABELS = 50


def training_examples(warehouse: Warehouse) -> pd.DataFrame:
    """Human labels, and the LLM's for other inputs. If there are both kinds, the LLM's are marked `outranked`."""
    human, llm = _both_kinds(warehouse, ["train"])
    llm = llm[~llm["input_key"].isin(human["input_key"])].assign(outranked=not human.empty)
    log.info("Training on %s pairs that people labelled, and %s that an LLM did.", f"{len(human):,}", f"{len(llm):,}")
    kinds = [rows for rows in (llm, human.assign(outranked=False)) if len(rows)]
    return pd.concat(kinds, ignore_index=True) if kinds else llm


def held_out_labels(warehouse: Warehouse, splits: Sequence[str]) -> tuple[pd.DataFrame, str | None]:
    """Returns human labels and None or, while those are too few, an LLM's labels and its name. It never mixes them."""
    human, llm = _both_kinds(warehouse, splits)
    if len(human) >= min(_ENOUGH_HUMAN_LABELS, len(llm)):
        return human, None
    return llm, llm["model"].iloc[0]


def _both_kinds(warehouse: Warehouse, splits: Sequence[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    human = labelled_inputs(warehouse, *splits)
    if warehouse.settings.llm is None:
        return human, human[:0]
    answers = stored_answers(warehouse, Prompt(warehouse.settings)).dropna(subset="grade").astype({"grade": int})
    if answers.empty:
        log.warning("No LLM label fits the present llm.model, guidelines and scale. `relcascade bootstrap` gets some.")
    answers = answers.rename(columns={"probabilities": "target", "answered_at": "labelled_at"})
    return human, answers[answers["split"].isin(splits)]


def unlabelled_inputs(warehouse: Warehouse, count: int, splits: Sequence[str], labelled: pd.DataFrame) -> pd.DataFrame:
    """Up to `count` pairs of the search log that are not among the `labelled`. None at all if the log can't be read."""
    try:
        pairs = sample_pairs(warehouse.spark, warehouse.settings, count, splits)
    except UserError as error:  # A project may train and calibrate before its log exists.
        log.warning("Going on without the search log, so the cascade will save less. %s", error)
        return labelled[[*INPUT_COLUMNS, "split"]][:0]
    return pairs[~pairs["input_key"].isin(labelled["input_key"])]


def labelled_inputs(warehouse: Warehouse, *splits: str) -> pd.DataFrame:
    """One row per model input that people rated in the given splits, in order of `input_key`.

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
    rating_values = [rating for (rating,) in labels.select("rating").distinct().collect()]
    if not rating_values and settings.llm is None:
        raise UserError(
            "There are no human labels to train on. Run `relcascade import FILE` first, or set [llm] in the settings "
            "and run `relcascade bootstrap`."
        )
    labels = labels.withColumns({"split": label_split(settings.labels.split), "title": F.col("text")["title"]})
    first_date = F.min("labelled_at").over(Window.partitionBy(*RATED_PAIR, "rater", "title", "rating"))
    # We partition by query once, so that the two windows and the grouping after them need no further shuffle.
    labels = labels.where(F.col("split").isin(*splits)).repartition("normalized_query")
    current = current_grades(labels.withColumn("first_date", first_date), rating_values, settings.scale, "title")
    return current.withColumn("labelled_at", F.col("first_date"))
