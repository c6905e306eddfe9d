"""Tests whether a feature tells something about relevance that the ranker does not use yet."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from relcascade.analysis.feature_blending import WEIGHTS, blend_feature
from relcascade.cascade.figures import Figures
from relcascade.errors import UserError
from relcascade.metrics.aggregates import dot, moments
from relcascade.metrics.dcg import grade_gains
from relcascade.metrics.intervals import estimate, format_interval
from relcascade.metrics.lists import QUERY
from relcascade.metrics.on_spark import query_batch
from relcascade.tables.published import LABELS, QUERY_NDCG
from relcascade.tables.table import PAIR
from relcascade.tables.working import RESULTS
from relcascade.terminal import table
from relcascade.warehouse.frames import persisting
from relcascade.warehouse.inputs import query_hash_fraction
from relcascade.warehouse.period import Period

BLENDS = ("blended", "shuffled")
_BLENDED = """ranker string, locale string, normalized_query string, results double, covered double, agreement double,
    blended array<double>, shuffled array<double>"""

_ESTIMATES = ("agreement", "ndcg_gain", "shuffled_gain")


def blended_lists(results: DataFrame, k: int, rows: int) -> DataFrame:
    """Runs `blend_feature` on Spark, and assigns each query to one `half`. `rows` is the number of results."""

    def blend(batch: pa.Table) -> pa.Table:
        return blend_feature(batch, k)

    lists = results.select("*", query_batch(rows)).groupBy("batch").applyInArrow(blend, _BLENDED)
    return lists.withColumn("half", (query_hash_fraction("features") < 0.5).cast("int"))


def feature_report(lists: DataFrame) -> DataFrame:
    """One row per ranker. Each half of the queries is judged at the weight that was best on the other half."""

    def best(blend: str, half: int) -> Column:
        means = (F.avg(F.when(F.col("half") == half, F.col(blend)[place])) for place in range(len(WEIGHTS)))
        options = (F.struct(mean.alias("mean"), F.lit(-place).alias("place")) for place, mean in enumerate(means))
        return -F.greatest(*options)["place"]

    chosen = lists.groupBy("ranker").agg(
        *(F.array(best(blend, 1), best(blend, 0)).alias(f"{blend}_places") for blend in BLENDS)
    )
    won = {blend: F.get(blend, F.get(f"{blend}_places", "half")) for blend in BLENDS}
    weights = F.transform(F.first("blended_places"), lambda place: F.get(F.lit(list(WEIGHTS)), place))
    return (
        lists.join(F.broadcast(chosen), "ranker", "inner")
        .groupBy("ranker")
        .agg(
            F.coalesce(F.try_divide(F.sum("covered"), F.sum("results")), F.lit(0.0)).alias("coverage"),
            moments(F.col("agreement")).alias("agreement"),
            weights.alias("weights"),
            moments(won["blended"]).alias("ndcg_gain"),
            moments(won["shuffled"]).alias("shuffled_gain"),
        )
    )


def judge_features(period: Period, names: Sequence[str], k: int | None) -> dict[str, Any]:
    """Uses only the latest day of each ranker and query, so that a query counts once."""
    settings = period.settings
    if not names:
        raise UserError(
            "There are no features. List their columns in sources.results.features, and run the days again."
        )
    release, names, k = period.release(), period.features(*names), period.cut_off(k)
    latest = F.max(F.struct("day", "ideal_dcg")).alias("latest")
    lists = period.read(QUERY_NDCG).where(F.col("k") == k).groupBy("ranker", *QUERY).agg(latest)
    labels = period.read(LABELS).select("day", *PAIR, "grade", "probabilities")
    results = period.read(RESULTS).join(labels, ["day", *PAIR], "left")
    results = results.join(lists.select("*", "latest.*"), ["day", "ranker", *QUERY], "inner")
    gain = F.coalesce(F.get(F.lit(grade_gains(period.metrics, settings.scale.size).tolist()), "grade"), F.lit(0.0))
    soft_grade = F.when(F.col("grade").isNotNull(), dot(F.col("probabilities"), range(settings.scale.size)))
    columns = ("ranker", *QUERY, "list_id", "position", "product_id", "impressions", "features", "ideal_dcg")
    rows = []
    with persisting() as persist:
        results = persist(results.select(*columns, gain.alias("gain"), soft_grade.alias("soft_grade")))
        size = results.count()
        for name in dict.fromkeys(names):
            valued = results.withColumn("value", F.try_element_at("features", F.lit(name))).drop("features")
            blended = persist(blended_lists(valued, k, size))
            for row in feature_report(blended).orderBy("ranker").collect():
                rows.append({"feature": name, **row.asDict(), **{each: estimate(*row[each]) for each in _ESTIMATES}})
    return {"days": str(period), "release": release, "k": k, "features": rows}


def describe_features(found: Figures) -> str:
    def cells(row: Figures) -> list[str]:
        helps = (row["ndcg_gain"]["low"] or 0) > max(row["shuffled_gain"]["mean"] or 0, 0)
        return [
            *(row["feature"], row["ranker"], f"{row['coverage']:.1%}", format_interval(row["agreement"], "+.3f")),
            *(
                format_interval(row["ndcg_gain"]),
                format_interval(row["shuffled_gain"]),
                "yes" if helps else "not shown",
            ),
        ]

    names = ["feature", "ranker", "coverage", "agreement", f"held-out NDCG@{found['k']} gain", "shuffled", "helps"]
    return f"{found['days']}, with 95% intervals:\n{table(names, map(cells, found['features']))}"
