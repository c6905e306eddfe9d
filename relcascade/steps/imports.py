"""Adding and removing a file's ratings, and bringing the published days in line with them."""

import logging
from collections.abc import Mapping
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from pyspark.sql import functions as F

from relcascade.errors import UserError
from relcascade.exchange.layouts import RatingFile
from relcascade.exchange.ratings import refuse
from relcascade.marts.labels import RATED_PAIR
from relcascade.steps.people import People
from relcascade.steps.period import published_metrics
from relcascade.steps.publish import publish_audit
from relcascade.warehouse.collapse import catalogue, product_key
from relcascade.warehouse.frames import few_rows, together
from relcascade.warehouse.lasting import HUMAN_LABELS
from relcascade.warehouse.published import LABELS, PUBLISHED_DAYS, TRAINING_DATA
from relcascade.warehouse.run import Run
from relcascade.warehouse.sources import read_products
from relcascade.warehouse.store import Warehouse

log = logging.getLogger(__name__)


def import_ratings(warehouse: Warehouse, file: RatingFile, import_id: str, ratings: pd.DataFrame) -> bool:
    """One commit. False if these very ratings were imported before."""
    is_new = warehouse.read(HUMAN_LABELS, import_id=import_id).isEmpty()
    if is_new:
        if "title" not in ratings["text"].iloc[0]:
            ratings = _with_catalogue_texts(warehouse, file, ratings)
        rows = warehouse.rows(HUMAN_LABELS, ratings.to_dict("records"))
        warehouse.replace(HUMAN_LABELS, rows, import_id=import_id)
    # Also for a repeat, which thus finishes an import that was cut short here.
    _withhold_reserved_queries(warehouse)
    _publish_audit(warehouse, ratings.iloc[0])
    if ratings["purpose"].iloc[0] == "override":
        _report_matches(warehouse)
    return is_new


def undo_import(warehouse: Warehouse, name: str) -> dict[str, Any]:
    """Removes the import with this id, or the latest one of a file with this name."""
    columns = ("import_id", "file", "purpose", "audit_from", "audit_to", "imported_at")
    imports = few_rows(warehouse.read(HUMAN_LABELS).groupBy(*columns).count().orderBy(F.desc("imported_at")))
    chosen = next((each for each in imports if name == each["import_id"] or Path(name).name == each["file"]), None)
    if chosen is None:
        known = "".join(f"\n  {each['import_id']}  {each['purpose']}  {each['file'] or ''}" for each in imports)
        raise UserError(f"There is no import '{name}'. The imports, latest first, are: {known or 'none'}")
    # The ratings go last, so that an undo which is cut short can be run again.
    try:
        _publish_audit(warehouse, chosen, without=chosen["import_id"])
    except UserError as error:  # It would recur, and must not keep the ratings in.
        days = f"--from {chosen['audit_from']} --to {chosen['audit_to']}"
        log.warning("%s\nThe audit's figures may stay until `relcascade backfill %s`.", error, days)
    warehouse.drop_partitions(HUMAN_LABELS, F.col("import_id") == chosen["import_id"])
    return chosen


def _with_catalogue_texts(warehouse: Warehouse, file: RatingFile, ratings: pd.DataFrame) -> pd.DataFrame:
    """Only training needs a text. Other ratings are kept without one."""
    settings = warehouse.settings
    products = read_products(warehouse.spark, settings, date.max, settings.template)
    key = product_key(products)
    wanted = warehouse.rows(HUMAN_LABELS, ratings[key].drop_duplicates().to_dict("records"))
    found = catalogue(products, wanted, settings.template, "fields").where("product_text IS NOT NULL")
    fields = {tuple(row[:-1]): row[-1] for row in found.select(*key, "fields").collect()}
    texts = pd.Series([fields.get(each) for each in ratings[key].itertuples(index=False, name=None)], ratings.index)
    unknown = texts.isna() & (ratings["purpose"] == "train")
    if unknown.all() or not file.skip_unknown:
        fault = f"the catalogue has no title for the {' and '.join(key)} (--skip-unknown passes over these)"
        refuse(file, unknown, ratings["product_id"], fault)
    elif unknown.any():
        log.warning("Left out %s ratings of products that the catalogue lacks", f"{unknown.sum():,}")
    return ratings.assign(text=[own | (text or {}) for own, text in zip(ratings["text"], texts, strict=True)])[~unknown]


def _withhold_reserved_queries(warehouse: Warehouse) -> None:
    if warehouse.read(TRAINING_DATA).isEmpty():
        return
    reserved = People(warehouse).reserved_queries()
    if not warehouse.read(TRAINING_DATA).join(reserved, "normalized_query", "left_semi").isEmpty():
        warehouse.delete(TRAINING_DATA, "normalized_query", reserved)


def _report_matches(warehouse: Warehouse) -> None:
    """An id or a locale in another spelling would match nothing, and nobody would know."""
    (last,) = warehouse.read(PUBLISHED_DAYS).agg(F.max("day")).collect()[0]
    if last and (overrides := People(warehouse).ratings("override")):
        shown = warehouse.read(LABELS, day=last).join(overrides, RATED_PAIR, "left_semi").count()
        log.info("Of the pairs of %s, the latest day, %s have an override", last, f"{shown:,}")


def _publish_audit(warehouse: Warehouse, rating: Mapping[str, Any], without: str = "") -> None:
    if rating["purpose"] == "audit":
        days = warehouse.read(PUBLISHED_DAYS).where(F.col("day").between(rating["audit_from"], rating["audit_to"]))
        runs = {
            Run(row["day"], row["run_id"], row["release"]): published_metrics(warehouse, row) for row in few_rows(days)
        }
        together(*(partial(publish_audit, warehouse, run, metrics, without) for run, metrics in runs.items()))
