"""Putting the rows of each search together into the list that its user saw."""

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F


def with_lists(rows: DataFrame) -> DataFrame:
    """Adds `list_id`, which searches with the same products in the same order share.

    In a search, `position` becomes the place from 1, and `weight` the number of times that the search was made. A row
    that adds nothing to its search gets the weight 0: one that was logged twice, or an empty one beside results. Of
    the copies of a row, the first gets the largest `revenue`. A row without a `search_id` stays as it is.
    """
    key = ["locale", "normalized_query", "ranker", "search_id"]
    position, known = F.col("position"), F.col("search_id").isNotNull()
    copies = Window.partitionBy(*key, "position", "product_id").orderBy("page")
    is_copy = F.row_number().over(copies) > 1
    earned = F.max("revenue").over(copies.rowsBetween(Window.unboundedPreceding, Window.unboundedFollowing))
    revenue = F.when(~known, F.col("revenue")).when(~is_copy, earned)
    rows = rows.withColumns({"page": F.first("page").over(copies), "is_copy": is_copy, "revenue": revenue})
    in_order = Window.partitionBy(key).orderBy(position.isNull(), "page", "position", "product_id")
    rows = rows.withColumn("place", F.when(position.isNotNull(), F.dense_rank().over(in_order)))
    search = Window.partitionBy(key)
    entry = F.when(position.isNotNull() & ~F.col("is_copy"), F.xxhash64("place", "product_id"))
    found_something = F.bool_or(position.isNotNull() | F.col("product_id").isNotNull()).over(search)
    adds_nothing = F.col("is_copy") | position.isNull() & found_something
    weight = F.when(adds_nothing, 0.0).otherwise(F.max("weight").over(search))
    return rows.withColumns(
        {
            "list_id": F.when(known & position.isNotNull(), F.bit_xor(entry).over(search)),
            "position": F.when(known, F.col("place")).otherwise(position),
            "weight": F.when(known, weight).otherwise(F.col("weight")),
        }
    )
