"""Estimates the NDCG that people would give all of a day's queries, from a random audit of some of them."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from scipy.special import stdtrit

from relcascade.cascade.bounds import MIN_AUDITED
from relcascade.config.stages import HUMAN
from relcascade.metrics.aggregates import one_hot
from relcascade.tables.table import RATED_PAIR

# Past this many degrees of freedom, Student's t hardly changes.
_DEGREES = 200


def audited_labels(labels: DataFrame, audit: DataFrame, grades: int) -> DataFrame:
    """Returns `labels` with human grades in place of the model's, for the queries whose every pair was audited.

    A partly audited query is left out, because its ideal list would lack the products that nobody graded.
    """
    rated = labels.drop("grade").join(audit.select(*RATED_PAIR, "grade"), RATED_PAIR, "left")
    rated = rated.join(audit, ["locale", "normalized_query"], "left_semi")
    gaps = F.count_if(F.col("grade").isNull()).over(Window.partitionBy("locale", "normalized_query"))
    whole = rated.withColumn("gaps", gaps).where("gaps = 0")
    return whole.withColumns({"probabilities": one_hot(F.col("grade"), grades), "decided_by": F.lit(HUMAN)})


def corrected_ndcg() -> list[Column]:
    """Returns aggregates for the corrected NDCG and its interval, by prediction-powered inference (PPI++).

    The audit's mean is adjusted by how far `expected_ndcg` differs between the audited queries and all queries. The
    mean leaves out queries whose human NDCG is null, so it is a ratio, and `share` accounts for that in its variance.
    """
    human, predicted = F.col("human_ndcg"), F.coalesce("expected_ndcg", F.lit(0.0))
    sampled = F.when(F.col("audited"), predicted)
    # A query without any label, as when all its searches found nothing, is never drawn, and so is not counted.
    drawable = F.coalesce(sampled, "expected_ndcg")
    count = F.count(sampled)
    share = F.try_divide(F.count(human), count)
    weight = F.greatest(F.try_divide(F.covar_pop(human, predicted), F.var_pop(sampled)), F.lit(0.0))
    mean = F.avg(human) - weight * (F.avg(sampled) - F.avg(drawable))
    unexplained = F.greatest(F.try_divide(F.var_pop(human), share) - weight**2 * F.var_pop(sampled), F.lit(0.0))
    t = F.get(
        F.lit(stdtrit(range(1, _DEGREES + 1), 0.975).tolist()), F.least(count - 3, F.lit(_DEGREES - 1)).cast("int")
    )
    spread = t * F.sqrt(F.try_divide(unexplained, count - 2) * (1 - F.try_divide(count, F.count(drawable))))
    ends = {"corrected_ndcg": mean, "corrected_low": mean - spread, "corrected_high": mean + spread}
    return [
        # Rounding hides the order of summing, so that a rerun gives the same figures.
        F.when(F.count(human) >= MIN_AUDITED, F.round(F.least(F.greatest(end, F.lit(0)), F.lit(1)), 9)).alias(name)
        for name, end in ends.items()
    ]
