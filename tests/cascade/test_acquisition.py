import pandas as pd

from relcascade.cascade.acquisition import spread_over_queries


def test_queries_without_labels_come_first_and_none_gets_ahead_of_the_others():
    queries = pd.Series(["old", "a", "a", "a", "b", "old"], index=range(10, 16))
    assert spread_over_queries(queries, pd.Series(["old", "old", "gone"]), 5).tolist() == [1, 4, 2, 0, 3]
    assert spread_over_queries(queries, queries[:0], 9).tolist() == [0, 1, 4, 2, 5, 3]
