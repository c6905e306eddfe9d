"""How often people agree with each other, and the model with them."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from relcascade.marts.labels import RATED_PAIR


def agreement(ratings: DataFrame, labels: DataFrame) -> DataFrame:
    """One row per purpose. Each pair weighs the same, and the model is held to single ratings, as a rater is.

    `labels` has the model's `grade`, once for each pair. A share is null where no pair gives one.
    """
    # One person in two audits is still one opinion. Rows without a name are taken to be different people's.
    person = F.coalesce("rater", F.concat_ws(":", "import_id", "row"))
    ratings = ratings.groupBy("purpose", *RATED_PAIR, person).agg(F.max_by("grade", "imported_at").alias("grade"))
    counts = ratings.groupBy("purpose", *RATED_PAIR, "grade").count()
    counts = counts.join(labels.select(*RATED_PAIR, F.col("grade").alias("model")), RATED_PAIR, "left")
    same, total = F.col("count"), F.sum("count")
    pairs = counts.groupBy("purpose", *RATED_PAIR).agg(
        total.alias("ratings"),
        F.try_divide(F.sum(same * (same - 1)), total * (total - 1)).alias("raters"),
        (F.sum(same * (F.col("grade") == F.col("model")).cast("int")) / total).alias("model"),
    )
    return pairs.groupBy("purpose").agg(
        F.sum("ratings").alias("ratings"),
        F.count("*").alias("pairs"),
        F.count("raters").alias("pairs_rated_twice"),
        F.avg("raters").alias("between_raters"),
        F.avg(F.when(F.col("raters").isNotNull(), F.col("model"))).alias("model_on_those"),
        F.avg("model").alias("model_on_all"),
    )
