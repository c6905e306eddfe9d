"""What people have said of a day's pairs: audits, overrides, and the queries that are kept for judging the judge."""

from collections.abc import Iterable
from datetime import date

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from relcascade.config.data import Template
from relcascade.marts.labels import RATED_PAIR
from relcascade.marts.ratings import current_grades, lower_median
from relcascade.scale import Scale
from relcascade.warehouse.inputs import label_split, product_text
from relcascade.warehouse.lasting import HUMAN_LABELS
from relcascade.warehouse.store import Warehouse


class People:
    """`human_labels` at one moment, `without` an import that is being undone.

    Where nobody has rated, a method gives None, and Spark is spared the joins.
    """

    def __init__(self, warehouse: Warehouse, scale: Scale | None = None, without: str = "") -> None:
        self._settings = warehouse.settings
        self._scale = scale or self._settings.scale
        self._labels = warehouse.read_frozen(HUMAN_LABELS).where(F.col("import_id") != without)
        if not self._settings.sources.results.columns.locale:
            self._labels = self._labels.withColumn("locale", F.lit(""))
        self._ratings = dict(map(tuple, self._labels.groupBy("purpose").agg(F.collect_set("rating")).collect()))

    def reserved_queries(self) -> DataFrame:
        certifies = (F.col("purpose") == "train") & (label_split(self._settings.labels.split) == "certify")
        return self._labels.where(certifies | (F.col("purpose") == "audit")).select("normalized_query")

    def ratings(self, purpose: str) -> DataFrame | None:
        """Each rater's latest word on each pair. An audit's counts for the days of its draw."""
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
        return ratings and ratings.groupBy(RATED_PAIR).agg(lower_median()).withColumnRenamed("grade", "audit_grade")

    def audit(self, days: Iterable[date]) -> DataFrame | None:
        """One row per day and audited pair, with `grade`.

        Queries drawn from other days are no random sample of this one: those that recur are the frequent ones.
        """
        if (ratings := self.ratings("audit")) is None:
            return None
        rows = ratings.withColumn("day", F.explode(F.array(*map(F.lit, days))))
        return rows.where("day BETWEEN audit_from AND audit_to").groupBy("day", *RATED_PAIR).agg(lower_median())
