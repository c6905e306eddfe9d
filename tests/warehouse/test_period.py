"""Reading published days, from rows that are written straight into the tables."""

import json
import shutil
from datetime import date
from pathlib import Path

import pytest

from relcascade.analysis.comparison.published import compare_published
from relcascade.analysis.export import export_run
from relcascade.analysis.queries import Graded
from relcascade.config.running import Metrics
from relcascade.errors import UserError
from relcascade.tables.arrow import arrow_schema
from relcascade.tables.published import DAILY_NDCG, LABELS
from relcascade.tables.working import RESULTS
from relcascade.warehouse.period import Period, measurement_change
from relcascade.warehouse.reader import Reader
from relcascade.warehouse.run import Run
from relcascade.warehouse.store import Warehouse
from tests.kit import make_settings
from tests.metrics.days import searched

RUN = {"day": date(2026, 1, 2), "run_id": "1"}
PUBLISHED = RUN | {"release": "r", "metrics": Metrics().model_dump_json()}


def store(warehouse, table, rows):
    warehouse.append(table, warehouse.rows(table, [dict.fromkeys(table.types) | RUN | row for row in rows]))


def test_the_typical_list_has_shares_of_all_searches_and_its_run_names_a_product_once(warehouse, tmp_path):
    searches = [("mixed", "q", products) for products in ["AB"] * 5 + ["AC"] * 3 + [""] * 2]
    store(warehouse, RESULTS, searched([*searches, ("repeats", "q", "AAB")]).to_pylist())
    store(warehouse, DAILY_NDCG, [{"ranker": "repeats", "slice": "all"}])
    period = Period(warehouse, [PUBLISHED])
    typical = Graded.published(period, ["q"]).typical("mixed", 10)
    assert typical.select(["product_id", "share"]).to_pydict() == {"product_id": ["A", "B"], "share": [0.8, 0.5]}
    export_run(period, "repeats", tmp_path / "a.run")
    ranked = [line.split()[2:4] for line in (tmp_path / "a.run").read_text().splitlines()]
    assert [entry for entry in ranked if entry[0] in ("A", "B")] == [["A", "1"], ["B", "3"]]


@pytest.mark.parametrize("metrics", [None, Metrics().model_dump_json(exclude={"relevant_grade"})])
def test_days_from_before_and_after_the_change_to_lists_are_not_compared(warehouse, metrics):
    old = PUBLISHED | {"day": date(2026, 1, 1), "metrics": metrics}
    store(
        warehouse,
        DAILY_NDCG,
        [{"day": each["day"], "ranker": "plain", "k": 10, "slice": "all"} for each in (old, PUBLISHED)],
    )
    assert measurement_change(warehouse, old, old) is measurement_change(warehouse, PUBLISHED, PUBLISHED) is None
    with pytest.raises(UserError, match="An upgrade of relcascade"):
        compare_published(Period(warehouse, [old, PUBLISHED]), ("plain", "plain"), None, 1)


def without_spark(settings):
    return Reader(settings, lambda: pytest.fail("Spark was started"))


@pytest.mark.parametrize("catalog", [None, "lake"])
def test_a_half_published_day_reads_from_its_live_run_in_any_catalog(new_warehouse, tmp_path, catalog):
    settings = make_settings(tmp_path / "my shop's caf\u00e9 100%", storage={"catalog": catalog})
    prefix, session = "spark.sql.catalog.lake", new_warehouse(make_settings(tmp_path)).spark
    conf = {
        prefix: "org.apache.iceberg.spark.SparkCatalog",
        f"{prefix}.type": "hadoop",
        f"{prefix}.warehouse": str(tmp_path),
    }
    for key, value in conf.items():
        session.conf.set(key, value)
    warehouse = Warehouse(session, settings) if catalog else new_warehouse(settings)
    days = [date(2026, 1, day) for day in (1, 2, 3)]
    for day, run_id, grade in [(days[0], "1", 1), (days[1], "2", 2), (days[1], "4", 0), (days[1], "5", 0)]:
        rows = warehouse.rows(LABELS, [dict.fromkeys(LABELS.types) | {"grade": grade, "probabilities": [1.0]}])
        warehouse.replace_day(LABELS, Run(day, run_id, "r"), rows)
    published = [PUBLISHED | {"day": day, "run_id": str(day.day)} for day in days]
    period = Period(warehouse if catalog else without_spark(settings), published)
    rows = period.arrow(LABELS).sort_by("day")
    assert (rows["grade"].to_pylist(), rows.schema, period.size(LABELS)) == ([1, 2], arrow_schema(LABELS), 2)
    assert period.rows(LABELS, ["probabilities"], grade=[2]) == [{"probabilities": [1.0]}]
    assert sorted(Period(warehouse, published).read(LABELS).select("grade").collect()) == [(1,), (2,)]


def test_a_table_of_an_earlier_format_reads_without_spark_and_a_later_one_is_refused(warehouse):
    columns = json.loads(Path(__file__).with_name("format_1.json").read_text())["daily_ndcg"]
    name, spark = f"{warehouse.namespace}.daily_ndcg", warehouse.spark
    spark.sql(f"CREATE NAMESPACE {warehouse.namespace}")
    spark.sql(f"CREATE TABLE {name} ({columns}) USING iceberg TBLPROPERTIES ('relcascade.format-version' = 1)")
    spark.sql(f"INSERT INTO {name} (day, run_id, slice, ndcg) VALUES (DATE'2026-01-02', '1', 'all', 0.5)")
    (row,) = Period(without_spark(warehouse.settings), [PUBLISHED]).totals
    assert row == dict.fromkeys(DAILY_NDCG.types) | RUN | {"slice": "all", "ndcg": 0.5}
    spark.sql(f"ALTER TABLE {name} SET TBLPROPERTIES ('relcascade.format-version' = 99)")
    with pytest.raises(UserError, match="newer relcascade"):
        Period(warehouse, [PUBLISHED]).rows(DAILY_NDCG)


def test_a_copied_project_does_not_read_the_originals_tables(warehouse, new_warehouse, tmp_path):
    store(warehouse, DAILY_NDCG, [{"slice": "all"}])
    shutil.copytree(tmp_path / "warehouse", tmp_path / "copy" / "warehouse")
    copy = make_settings(tmp_path / "copy")
    with pytest.raises(UserError, match="copied or moved"):
        Reader(copy, lambda: new_warehouse(copy)).rows(DAILY_NDCG)


def test_a_project_without_tables_says_so_without_spark(tmp_path):
    with pytest.raises(UserError, match="No day is published"):
        Period.between(without_spark(make_settings(tmp_path)), None, None)
