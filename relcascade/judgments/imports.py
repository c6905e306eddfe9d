"""Adding and removing a file's ratings, and updating the published days to match."""

import logging
from collections.abc import Mapping
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from pyspark.sql import functions as F

from relcascade.daily.publish import publish_audit
from relcascade.errors import UserError
from relcascade.judgments.layouts import RatingFile
from relcascade.judgments.ratings import refuse_rows
from relcascade.sources.products import catalogue, product_key, read_products
from relcascade.tables.history import HUMAN_LABELS
from relcascade.tables.published import LABELS, PUBLISHED_DAYS, TRAINING_DATA
from relcascade.tables.table import RATED_PAIR
from relcascade.warehouse.frames import collect_dicts, run_in_parallel
from relcascade.warehouse.human_labels import HumanLabels
from relcascade.warehouse.period import published_metrics
from relcascade.warehouse.run import Run
from relcascade.warehouse.store import Warehouse

log = logging.getLogger(__name__)


def import_ratings(warehouse: Warehouse, file: RatingFile, import_id: str, ratings: pd.DataFrame) -> bool:
    """Stores the ratings in one commit. Returns False if exactly these ratings were imported before."""
    # The id is a hash of grade numbers. After a change of scale, the ratings stored under it may mean other grades,
    # and then this file replaces them.
    stored = warehouse.read(HUMAN_LABELS, import_id=import_id).select("rating", "grade").distinct().collect()
    is_new = not stored or any(warehouse.settings.scale.grade(rating) != grade for rating, grade in stored)
    if is_new:
        if any("title" not in text for text in ratings["text"]):
            ratings = _with_catalogue_texts(warehouse, file, ratings)
        rows = warehouse.rows(HUMAN_LABELS, ratings.to_dict("records"))
        warehouse.replace(HUMAN_LABELS, rows, import_id=import_id)
    # These steps run for a repeat too, so that importing a file again completes an import that was interrupted here.
    _withhold_reserved_queries(warehouse)
    _publish_audit(warehouse, ratings.iloc[0])
    if ratings["purpose"].iloc[0] == "override":
        _report_matches(warehouse)
    return is_new


def imported_ratings(warehouse: Warehouse, import_id: str, columns: list[str]) -> pd.DataFrame:
    """Returns the stored ratings of one import, in the file's order."""
    return warehouse.read(HUMAN_LABELS, import_id=import_id).select(columns).toArrow().sort_by("row").to_pandas()


def training_size(warehouse: Warehouse) -> tuple[int, int]:
    """Counts the distinct pairs and queries of all the training labels."""
    counts = F.count_distinct(*RATED_PAIR), F.count_distinct("normalized_query")
    pairs, queries = warehouse.read(HUMAN_LABELS, purpose="train").agg(*counts).collect()[0]
    return pairs, queries


def undo_import(warehouse: Warehouse, name: str) -> dict[str, Any]:
    """Removes the import with this id, or the latest one of a file with this name."""
    columns = ("import_id", "file", "purpose", "audit_from", "audit_to", "imported_at")
    imports = collect_dicts(warehouse.read(HUMAN_LABELS).groupBy(*columns).count().orderBy(F.desc("imported_at")))
    chosen = next((each for each in imports if name == each["import_id"] or Path(name).name == each["file"]), None)
    if chosen is None:
        known = "".join(f"\n  {each['import_id']}  {each['purpose']}  {each['file'] or ''}" for each in imports)
        raise UserError(f"There is no import '{name}'. The imports, latest first, are: {known or 'none'}")
    # The ratings are deleted last, so that an interrupted undo can be run again.
    try:
        _publish_audit(warehouse, chosen, without=chosen["import_id"])
    except UserError as error:  # A retry would fail in the same way, so this must not block the undo.
        days = f"--from {chosen['audit_from']} --to {chosen['audit_to']}"
        log.warning("%s\nThe audit's figures may stay until `relcascade backfill %s`.", error, days)
    warehouse.drop_partitions(HUMAN_LABELS, F.col("import_id") == chosen["import_id"])
    return chosen


def _with_catalogue_texts(warehouse: Warehouse, file: RatingFile, ratings: pd.DataFrame) -> pd.DataFrame:
    """Takes missing product fields from the catalogue. Only training needs them, so other ratings may go without."""
    settings = warehouse.settings
    products = read_products(warehouse.spark, settings, date.max, settings.template)
    key = product_key(products)
    wanted = warehouse.rows(HUMAN_LABELS, ratings[key].drop_duplicates().to_dict("records"))
    found = catalogue(products, wanted, settings.template, "fields").where("product_text IS NOT NULL")
    fields = {tuple(row[:-1]): row[-1] for row in found.select(*key, "fields").collect()}
    pairs = zip(ratings["text"], ratings[key].itertuples(index=False, name=None), strict=True)
    texts = pd.Series([own if "title" in own else fields.get(each) for own, each in pairs], ratings.index)
    unknown = texts.isna() & (ratings["purpose"] == "train")
    if unknown.all() or not file.skip_unknown:
        fault = f"the catalogue has no title for the {' and '.join(key)} (--skip-unknown leaves these out)"
        refuse_rows(file, unknown, ratings["product_id"], fault)
    elif unknown.any():
        log.warning("Left out %s ratings of products that the catalogue lacks", f"{unknown.sum():,}")
    return ratings.assign(text=[own | (text or {}) for own, text in zip(ratings["text"], texts, strict=True)])[~unknown]


def _withhold_reserved_queries(warehouse: Warehouse) -> None:
    """Deletes audit and certification queries from `training_data`, so that no model trains on its own test."""
    if warehouse.read(TRAINING_DATA).isEmpty():
        return
    reserved = HumanLabels(warehouse).reserved_queries()
    if not warehouse.read(TRAINING_DATA).join(reserved, "normalized_query", "left_semi").isEmpty():
        warehouse.delete(TRAINING_DATA, "normalized_query", reserved)


def _report_matches(warehouse: Warehouse) -> None:
    """Logs how many pairs have an override. Otherwise misspelled ids or locales would silently match nothing."""
    (last,) = warehouse.read(PUBLISHED_DAYS).agg(F.max("day")).collect()[0]
    if last and (overrides := HumanLabels(warehouse).ratings("override")):
        shown = warehouse.read(LABELS, day=last).join(overrides, RATED_PAIR, "left_semi").count()
        log.info("On the latest published day, %s, overrides match %s pairs.", last, f"{shown:,}")


def _publish_audit(warehouse: Warehouse, rating: Mapping[str, Any], without: str = "") -> None:
    if rating["purpose"] == "audit":
        days = warehouse.read(PUBLISHED_DAYS).where(F.col("day").between(rating["audit_from"], rating["audit_to"]))
        runs = {
            Run(row["day"], row["run_id"], row["release"]): published_metrics(warehouse, row)
            for row in collect_dicts(days)
        }
        run_in_parallel(*(partial(publish_audit, warehouse, run, metrics, without) for run, metrics in runs.items()))
