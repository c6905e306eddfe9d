"""From stored ratings to the grades that count."""

from collections.abc import Iterable

import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from relcascade.errors import UserError
from relcascade.marts.labels import RATED_PAIR
from relcascade.scale import Scale


def current_grades(labels: DataFrame, spellings: Iterable[str], scale: Scale, *apart: str) -> DataFrame:
    """Each rater's latest import of each pair. Rows that differ in `apart` do not replace each other.

    `spellings` are the distinct ratings. They are graded anew, so that a change of cut points needs no second import.
    """
    grades = {rating: scale.grade(rating) for rating in spellings}
    latest = F.max("imported_at").over(Window.partitionBy(*RATED_PAIR, "rater", *apart))
    rows = labels.drop("grade").withColumn("latest", latest).where("imported_at = latest")
    off = [rating for rating, grade in grades.items() if grade is None]
    if off and (unreplaced := rows.where(F.col("rating").isin(off)).first()):
        raise UserError(
            f"The imported rating {unreplaced['rating']!r} is off the [scale] of the settings ({scale.describe()}). "
            "Restore the scale under which it was imported, or undo its import."
        )
    graded = pa.table({"rating": list(grades), "grade": pa.array(grades.values(), pa.int32())})
    return rows.join(F.broadcast(labels.sparkSession.createDataFrame(graded)), "rating", "inner")


def lower_median() -> Column:
    """An aggregate: the one `grade` of several ratings."""
    grades = F.sort_array(F.collect_list("grade"))
    return F.get(grades, F.floor((F.size(grades) - 1) / 2).cast("int")).alias("grade")
