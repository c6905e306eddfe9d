"""The check of an audit against the accuracy that a release was built with."""

import pandas as pd
import pytest

from relcascade.quality.drift import audit_checks
from tests.metrics.days import frame_of
from tests.quality.test_timing import RELEASE


@pytest.mark.parametrize(("queries", "right", "passed"), [(100, 78, [True]), (100, 60, [False]), (29, 0, [])])
def test_an_audit_fails_only_a_sure_shortfall(spark, queries, right, passed):
    rows = [(str(number), 1, 1 if number < right else 0) for number in range(queries)]
    audited = frame_of(spark, pd.DataFrame(rows, columns=["query", "grade", "audit_grade"]))
    audited = audited.selectExpr("*", "query AS normalized_query", "'' AS product_text")
    assert [check.passed for check in audit_checks(audited, RELEASE)] == passed
