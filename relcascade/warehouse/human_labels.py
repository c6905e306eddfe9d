"""Reads the stored human ratings, and decides which of them count."""

from collections.abc import Iterable
from datetime import date

import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from relcascade.config.data import Template
from relcascade.errors import UserError
from relcascade.scale import Scale
from relcascade.tables.history import HUMAN_LABELS
from relcascade.tables.table import RATED_PAIR
from relcascade.warehouse.inputs import label_split, normalized_locale, product_text
from relcascade.warehouse.store import Warehouse


def current_grades(labels: DataFrame, spellings: Iterable[str], scale: Scale, *apart: str) -> DataFrame:
    """Keeps each rater's latest import of each pair. Rows that differ in the columns `apart` are all kept.

    Within that import a named rater has one vote, their latest. Rows without a name may be several people's.
    `spellings` are the distinct ratings. They are graded again here, so a change of cut points needs no new import.
    """
    grades = {rating: scale.grade(rating) for rating in spellings}
    latest_first = Window.partitionBy(*RATED_PAIR, "rater", *apart).orderBy(
        F.desc("imported_at"), F.desc("labelled_at"), F.desc("row"), "rating"
    )
    counts = F.when(F.col("rater").isNull(), F.col("imported_at") == F.first("imported_at").over(latest_first))
    counts = counts.otherwise(F.row_number().over(latest_first) == 1)
    rows = labels.drop("grade").withColumn("counts", counts).where("counts").drop("counts")
    off = [rating for rating, grade in grades.items() if grade is None]
    if off and (unreplaced := rows.where(F.col("rating").isin(off)).first()):
        raise UserError(
            f"The imported rating {unreplaced['rating']!r} is off the [scale] of the settings ({scale.describe()}). "
            "Restore the scale under which it was imported, or undo its import."
        )
    graded = pa.table({"rating": pa.array(list(grades), pa.string()), "grade": pa.array(grades.values(), pa.int32())})
    return rows.join(F.broadcast(labels.sparkSession.createDataFrame(graded)), "rating", "inner")


def lower_median() -> Column:
    """Aggregates several ratings into one `grade`: their median, or the lower of the two middle ones."""
    grades = F.sort_array(F.collect_list("grade"))
    return F.get(grades, F.floor((F.size(grades) - 1) / 2).cast("int")).alias("grade")


class HumanLabels:
    """A snapshot of `human_labels`. `without` names an import that is being undone, which is left out.

    A method returns None if there are no ratings of its kind, so that callers can skip their joins.
    """

    def __init__(self, warehouse: Warehouse, scale: Scale | None = None, without: str = "") -> None:
        self._settings = warehouse.settings
        self._scale = scale or self._settings.scale
        self._labels = warehouse.read_frozen(HUMAN_LABELS).where(F.col("import_id") != without)
        locale = normalized_locale("locale") if self._settings.sources.results.columns.locale else F.lit("")
        self._labels = self._labels.withColumn("locale", locale)
        self._ratings = dict(map(tuple, self._labels.groupBy("purpose").agg(F.collect_set("rating")).collect()))

    def reserved_queries(self) -> DataFrame:
        certifies = (F.col("purpose") == "train") & (label_split(self._settings.labels.split) == "certify")
        return self._labels.where(certifies | (F.col("purpose") == "audit")).select("normalized_query")

    def ratings(self, purpose: str) -> DataFrame | None:
        """Returns each rater's latest rating of each pair. Audits of different days do not replace each other."""
        if purpose not in self._ratings:
            return None
        rows = self._labels.where(F.col("purpose") == purpose)
        return current_grades(rows, self._ratings[purpose], self._scale, "audit_from", "audit_to")

    def overrides(self, template: Template) -> DataFrame | None:
        """One row per pair, with `grade` and the `rated_texts` that its raters may have seen."""
        if (ratings := self.ratings("override")) is None:
            return None
        # A sheet's title is the whole filled template.
        texts = F.array(product_text(template, "text"), F.col("text")["title"])
        latest = F.max(F.struct("imported_at", "rated_texts"))["rated_texts"].alias("rated_texts")
        return ratings.withColumn("rated_texts", texts).groupBy(RATED_PAIR).agg(lower_median(), latest)

    def audit_grades(self) -> DataFrame | None:
        """One row per audited pair of any day, with `audit_grade`."""
        ratings = self.ratings("audit")
        return ratings and _one_grade(ratings, RATED_PAIR).withColumnRenamed("grade", "audit_grade")

    def audit(self, days: Iterable[date]) -> DataFrame | None:
        """Returns one row for each day and audited pair, with `grade`. An audit counts only for the days it sampled.

        On any other day its queries are not a random sample, because those that recur are the frequent ones.
        """
        if (ratings := self.ratings("audit")) is None:
            return None
        rows = ratings.withColumn("day", F.explode(F.array(*map(F.lit, days))))
        return _one_grade(rows.where("day BETWEEN audit_from AND audit_to"), ["day", *RATED_PAIR])


def _one_grade(ratings: DataFrame, key: list[str]) -> DataFrame:
    """A rater who graded a pair in two audits still has one vote: the later."""
    latest = F.max("imported_at").over(Window.partitionBy(*key, "rater"))
    votes = ratings.withColumn("latest", latest).where("imported_at = latest OR rater IS NULL")
    return votes.groupBy(key).agg(lower_median())
