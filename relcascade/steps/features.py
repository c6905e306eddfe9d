"""Judging feature columns by the labels."""

from collections.abc import Sequence
from typing import Any

from pyspark.sql import functions as F

from relcascade.errors import UserError
from relcascade.marts.comparison import QUERY
from relcascade.marts.dcg import dot, grade_gains
from relcascade.marts.features import blended_lists, feature_report
from relcascade.marts.sums import estimate
from relcascade.steps.period import Period
from relcascade.warehouse.frames import persisting
from relcascade.warehouse.published import QUERY_NDCG

_ESTIMATES = ("agreement", "ndcg_gain", "shuffled_gain")


def judge_features(period: Period, names: Sequence[str], k: int | None) -> dict[str, Any]:
    """On each ranker's latest list for each query, so that a query counts once."""
    settings = period.warehouse.settings
    if not names:
        raise UserError(
            "There are no features. List their columns in sources.results.features, and run the days again."
        )
    release, names, k = period.release(), period.features(*names), period.cut_off(k)
    latest = F.max(F.struct("day", "ideal_dcg")).alias("latest")
    lists = period.read(QUERY_NDCG).where(F.col("k") == k).groupBy("ranker", *QUERY).agg(latest)
    results = period.graded_results().join(lists.select("*", "latest.*"), ["day", "ranker", *QUERY], "inner")
    gain = F.coalesce(F.get(F.lit(grade_gains(period.metrics, settings.scale.size)), "grade"), F.lit(0.0))
    soft_grade = F.when(F.col("grade").isNotNull(), dot(F.col("probabilities"), range(settings.scale.size)))
    columns = ("ranker", *QUERY, "position", "product_id", "features", "ideal_dcg")
    # Moving up a result that was never labelled would count as a loss, whatever it is worth.
    results = results.where(F.col("grade").isNotNull() | (F.col("position") <= k))
    rows = []
    with persisting() as keep:
        results = keep(results.select(*columns, gain.alias("gain"), soft_grade.alias("soft_grade")))
        for name in dict.fromkeys(names):
            value = F.try_element_at("features", F.lit(name))
            blended = keep(blended_lists(results.withColumn("value", F.when(~F.isnan(value), value)), k))
            for row in feature_report(blended).orderBy("ranker").collect():
                rows.append({"feature": name, **row.asDict(), **{each: estimate(*row[each]) for each in _ESTIMATES}})
    return {"days": str(period), "release": release, "k": k, "features": rows}
