import pyarrow as pa

from relcascade.analysis.report.figures import _counts


def test_a_rejected_row_counts_for_all_the_source_rows_that_it_stands_for():
    rows = pa.table({"reason": ["not_sampled", "blank_query", "not_sampled"], "source_rows": [900, None, 50]})
    counts = _counts([rows[:2], rows[2:]], ["reason"])
    assert counts == [{"reason": "blank_query", "count": 1}, {"reason": "not_sampled", "count": 950}]
    assert [row["count"] for row in _counts([rows.select(["reason"])], ["reason"])] == [1, 2]
