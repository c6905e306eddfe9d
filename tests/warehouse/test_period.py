"""Reading published days, from rows that are written straight into the tables."""

from datetime import date

import pytest

from relcascade.analysis.compare import compare
from relcascade.analysis.export import export_run
from relcascade.config.running import Metrics
from relcascade.errors import UserError
from relcascade.tables.published import DAILY_NDCG
from relcascade.tables.working import RESULTS
from relcascade.warehouse.period import Period, measurement_change
from tests.metrics.days import searched

RUN = {"day": date(2026, 1, 2), "run_id": "1"}
PUBLISHED = RUN | {"release": "r", "metrics": Metrics().model_dump_json()}


def store(warehouse, table, rows):
    warehouse.append(table, warehouse.rows(table, [dict.fromkeys(table.types) | RUN | row for row in rows]))


def test_the_typical_list_has_shares_of_all_searches_and_its_run_names_a_product_once(warehouse, tmp_path):
    searches = [("mixed", "q", products) for products in ["AB"] * 5 + ["AC"] * 3 + [""] * 2]
    store(warehouse, RESULTS, searched([*searches, ("repeats", "q", "AAB")]).to_pylist())
    store(warehouse, DAILY_NDCG, [{"ranker": "repeats"}])
    period = Period(warehouse, [PUBLISHED])
    typical = period.typical_lists().where("ranker = 'mixed'").orderBy("position")
    assert typical.select("product_id", "share").collect() == [("A", 0.8), ("B", 0.5)]
    export_run(period, "repeats", tmp_path / "a.run")
    ranked = [line.split()[2:4] for line in (tmp_path / "a.run").read_text().splitlines()]
    assert [entry for entry in ranked if entry[0] in ("A", "B")] == [["A", "1"], ["B", "3"]]


@pytest.mark.parametrize("metrics", [None, Metrics().model_dump_json(exclude={"relevant_grade"})])
def test_days_from_before_and_after_the_change_to_lists_are_not_compared(warehouse, metrics):
    old = PUBLISHED | {"day": date(2026, 1, 1), "metrics": metrics}
    store(warehouse, DAILY_NDCG, [{"day": each["day"], "ranker": "plain", "k": 10} for each in (old, PUBLISHED)])
    assert measurement_change(warehouse, old, old) is measurement_change(warehouse, PUBLISHED, PUBLISHED) is None
    with pytest.raises(UserError, match="An upgrade of relcascade"):
        compare(Period(warehouse, [old, PUBLISHED]), ("plain", "plain"), None, 1)
