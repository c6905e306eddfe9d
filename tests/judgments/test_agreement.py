import pytest

from relcascade.judgments.agreement import agreement


def test_anonymous_judgements_of_one_pair_are_different_raters(spark):
    pair = "'' AS locale, 'pan' AS normalized_query, '1' AS product_id"
    rest = "'audit' AS purpose, string(NULL) AS rater, 'i' AS import_id, 1 AS row, 1 AS imported_at"
    ratings = spark.sql(f"SELECT {pair}, {rest}, explode(array(3, 3, 0)) AS grade")
    (row,) = agreement(ratings, spark.sql(f"SELECT {pair}, 3 AS grade")).collect()
    assert (row["ratings"], row["between_raters"]) == (3, pytest.approx(1 / 3))
