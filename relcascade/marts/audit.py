"""What a random audit says of a day: its whole queries, and the NDCG that people would give all queries."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from scipy.special import stdtrit

from relcascade.cascade.bounds import MIN_AUDITED
from relcascade.config.stages import PEOPLE
from relcascade.marts.labels import RATED_PAIR, certain

# Past this many degrees of freedom, Student's t hardly changes.
_DEGREES = 200


def audited_labels(labels: DataFrame, audit: DataFrame, grades: int) -> DataFrame:
    """`labels` with people's grades in the place of the model's, for the queries whose every pair was audited.

    Part of a query would not do: its ideal list would lack the products that nobody graded.
    """
    rated = labels.drop("grade").join(audit.select(*RATED_PAIR, "grade"), RATED_PAIR, "left")
    rated = rated.join(audit, ["locale", "normalized_query"], "left_semi")
    gaps = F.count_if(F.col("grade").isNull()).over(Window.partitionBy("locale", "normalized_query"))
    whole = rated.withColumn("gaps", gaps).where("gaps = 0")
    return whole.withColumns({"probabilities": certain(F.col("grade"), grades), "decided_by": F.lit(PEOPLE)})


def corrected_ndcg() -> list[Column]:
    """Aggregates over `query_ndcg`: prediction-powered inference, with the weight of the prediction tuned.

    The audit's mean is moved by as much as `expected_ndcg` says that the audited queries are unlike the rest.
    The mean leaves out queries whose human NDCG is null, which makes it a ratio; `share` allows for that.
    """
    human, predicted = F.col("human_ndcg"), F.coalesce("expected_ndcg", F.lit(0.0))
    sampled = F.when(F.col("audited"), predicted)
    count = F.count(sampled)
    share = F.try_divide(F.count(human), count)
    weight = F.greatest(F.try_divide(F.covar_pop(human, predicted), F.var_pop(sampled)), F.lit(0.0))
    mean = F.avg(human) - weight * (F.avg(sampled) - F.avg(predicted))
    unexplained = F.greatest(F.try_divide(F.var_pop(human), share) - weight**2 * F.var_pop(sampled), F.lit(0.0))
    t = F.get(
        F.lit(stdtrit(range(1, _DEGREES + 1), 0.975).tolist()), F.least(count - 3, F.lit(_DEGREES - 1)).cast("int")
    )
    spread = t * F.sqrt(F.try_divide(unexplained, count - 2) * (1 - count / F.count("*")))
    ends = {"corrected_ndcg": mean, "corrected_low": mean - spread, "corrected_high": mean + spread}
    return [
        # Rounded, so that the order of summing does not show in a rerun.
        F.when(F.count(human) >= MIN_AUDITED, F.round(F.least(F.greatest(end, F.lit(0)), F.lit(1)), 9)).alias(name)
        for name, end in ends.items()
    ]
