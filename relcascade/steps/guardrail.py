"""Finding a cut-off on a score that holds the defect rate to a target."""

from collections import defaultdict
from typing import Any

from pyspark.sql import Window
from pyspark.sql import functions as F

from relcascade.errors import UserError
from relcascade.marts.comparison import QUERY
from relcascade.marts.guardrail import GROUP, MIN_QUERIES, recommend, sweep
from relcascade.marts.labels import RATED_PAIR
from relcascade.steps.people import People
from relcascade.steps.period import Period
from relcascade.warehouse.frames import few_rows

_VALUES_OF_A_SLICE = 50


def guardrail(period: Period, score: str, target: float) -> dict[str, Any]:
    """For each ranker, whole and in its largest slice values. The later half of the days confirms."""
    if len(period.days) < 2:
        raise UserError(f"A cut-off is fitted on earlier days and confirmed on later ones, and only {period} is given.")
    release, (score,) = period.release(), period.features(score)
    later = period.days[(len(period.days) + 1) // 2 :]
    value = F.try_element_at("features", F.lit(score))
    results = period.graded_results().withColumn("score", F.when(F.abs(value) < float("inf"), value))
    if audit := People(period.warehouse).audit(period.days):
        results = results.join(audit.withColumnRenamed("grade", "audit_grade"), ["day", *RATED_PAIR], "left")
    else:
        results = results.withColumn("audit_grade", F.lit(None).cast("int"))
    columns = ("day", "ranker", *QUERY, "position", "impressions", "score", "probabilities", "audit_grade")
    swept = sweep(
        results.select(*columns, "slices", "slice_shares"), later[0], period.warehouse.settings.metrics.defect_grade
    )
    swept = swept.withColumn("size", F.max("earlier.queries").over(Window.partitionBy(GROUP)))
    place = F.dense_rank().over(Window.partitionBy("ranker", "slice").orderBy(F.desc("size"), "slice_value"))
    large = (F.col("slice") == "all") | (F.col("size") >= MIN_QUERIES) & (F.col("place") <= _VALUES_OF_A_SLICE)
    groups = defaultdict(list)
    for row in few_rows(swept.withColumn("place", place).where(large)):
        groups[row["ranker"], row["slice"] != "all", row["slice"], row["place"]].append(row)
    return {
        "score": score,
        "max_defect_rate": target,
        "release": release,
        "fitted_on": str(period.only(*period.days[: -len(later)])),
        "confirmed_on": str(period.only(*later)),
        "groups": [recommend(groups[key], target) for key in sorted(groups)],
    }
