import pandas as pd

from relcascade.daily.budget import beyond_most_shown


def test_the_budget_cuts_at_the_exact_place_though_many_tasks_sort(spark):
    session = spark.newSession()
    session.conf.set("spark.sql.shuffle.partitions", 4)
    pairs = session.range(200).selectExpr(
        "md5(string(id % 150)) AS input_key", "id % 3 / 2 AS impressions", "id % 2 AS best_position"
    )
    inputs = pd.DataFrame(map(tuple, pairs.collect()), columns=pairs.columns).groupby("input_key")
    inputs = inputs.agg({"impressions": "sum", "best_position": "min"})
    order = inputs.sort_values(["impressions", "best_position", "input_key"], ascending=[False, True, True]).index
    left_out = beyond_most_shown(pairs, 70.9)
    assert {key for (key,) in left_out.collect()} == set(order[70:])
    assert "SinglePartition" not in left_out._jdf.queryExecution().executedPlan().toString()
