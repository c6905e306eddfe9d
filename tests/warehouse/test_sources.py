from datetime import date

import pandas as pd
import pytest

from relcascade.errors import UserError
from relcascade.marts.sums import in_each_slice
from relcascade.warehouse import collapse
from relcascade.warehouse.sources import describe_days, read_products, read_results
from relcascade.warehouse.table import SLICE_SHARES
from tests.kit import make_settings

DAY = date(2026, 12, 1)
PRODUCTS = "SELECT * FROM VALUES ('1', 'Sofa'), ('2', 'Desk'), ('3', 'Pan'), ('4', ' ') AS t(product_id, title)"
ONE_ROW = "SELECT {} AS day, 'q' AS query, 1 AS product_id, 1 AS position"


@pytest.fixture
def inspect(new_warehouse, tmp_path):
    def run(results, products=None, template=None, **sources):
        sources |= {"results": results, "products": products or {"sql": PRODUCTS}}
        settings = make_settings(tmp_path, sources=sources, template=template or {})
        spark = new_warehouse(settings).spark
        log, catalogue = read_results(spark, settings, DAY), read_products(spark, settings, DAY, settings.template)
        rows = collapse.inspect_rows(log, catalogue, settings.template)
        return rows, collapse.collapse(rows, settings)

    return run


def log(values, columns="query, product_id, position, views", **mapping):
    sql = f"SELECT DATE'{DAY}' AS day, * FROM VALUES {values} AS t({columns})"
    return {"sql": sql, "columns": {"impressions": "VIEWS", **mapping}}


def test_each_bad_row_is_set_aside_with_its_reason_and_a_shown_one_keeps_its_place(inspect):
    rows, results = inspect(
        log(
            """(NULL, '1', '1', '1'), (' \\t', '1', '1', '1'), (repeat('q', 501), '1', '1', '1'), ('q', '2', NULL, '1'),
            ('q', '2', '-1', '1'), ('q', '2', 'top', '1'), ('q', '2', 'NaN', '1'), ('q', '2', '9', 'many'),
            ('q', '99', '0', '1'), ('q', NULL, '1', '1'),
            ('q', '', '1.5', '1'), ('q', '4', '2', '1'), ('q', '1', '3', NULL)"""
        )
    )
    assert dict(map(tuple, collapse.rejected_rows(rows).groupBy("reason").count().collect())) == {
        "blank_query": 2,
        "query_too_long": 1,
        "bad_position": 4,
        "bad_impressions": 1,
        "product_not_found": 1,
        "blank_product_id": 2,
        "blank_title": 1,
    }
    assert {row["position"]: row["product_id"] for row in results.collect()} == {
        1: "99",
        2: None,
        3: None,
        4: "4",
        5: "1",
    }
    assert [row["product_text"] for row in collapse.pairs(results).collect()] == ["Sofa"]


def test_impressions_collapse_into_one_list_by_weighted_mean_position(inspect):
    _, results = inspect(log("('Sofa', 1.0D, 1, 1), ('sofa ', 1.0D, 5, 9), ('SOFA', 2.0D, 4, 2), ('Sofa', 3.0D, 7, 0)"))
    rows = results.orderBy("position").select("query", "product_id", "impressions", "source_rows").collect()
    assert list(map(tuple, rows)) == [("sofa ", "2", 2, 1), ("sofa ", "1", 10, 2), ("sofa ", "3", 0, 1)]


def test_a_result_counts_under_each_device_that_it_was_shown_on(inspect):
    values = ", ".join(f"('q', 1, 1, 1, {device})" for device in ["'desk'"] * 2 + ["'phone'", "NULL"])
    _, results = inspect(log(values, "query, product_id, position, views, device") | {"slices": ["device"]})
    assert results.first()["slices"] == {"device": "desk"}
    assert dict(results.dtypes)["slice_shares"] == SLICE_SHARES.type
    shown = dict(map(tuple, in_each_slice(results).select("slice_value", "impressions").collect()))
    assert shown == {"all": 4, "desk": 2, "phone": 1, None: 1}


def test_the_nanosecond_timestamps_of_pandas_are_read_or_named(inspect, warehouse, tmp_path):
    days = pd.to_datetime(["2026-12-01 23:59", "2026-12-02 00:00"])
    pd.DataFrame({"day": days, "query": "q", "product_id": 1, "position": 1}).to_parquet(tmp_path / "log.parquet")
    assert inspect({"path": "log.parquet"})[0].count() == 1
    sources = {"results": {"path": "log.parquet"}, "products": {"sql": PRODUCTS}, "time_zone": "America/Chicago"}
    assert "coerce_timestamps" in describe_days(warehouse.spark, make_settings(tmp_path, sources=sources))


def test_product_text_comes_from_the_locale_and_the_latest_snapshot(inspect):
    products = {
        "sql": """SELECT * FROM VALUES (1, 'Old', 'us', '2026-11-29', 'B'), (1, 'Sofa', 'us', '2026-11-30', 'B'),
            (1, NULL, 'us', '2026-11-30', 'B'), (1, 'Sofá', 'es', '2026-11-30', NULL),
            (1, 'New', 'us', '2026-12-02', 'B') AS t(product_id, title, market, dt, brand)""",
        "columns": {"locale": "market", "day": "dt"},
        "slices": ["brand"],
    }
    results = log("('q', 1, 1, 1, 'us'), ('q', 1, 1, 1, 'es')", "query, product_id, position, views, l", locale="l")
    _, results = inspect(results, products, {"product": "{title} {brand}"})
    found = {row["locale"]: (row["product_text"], row["slices"]) for row in results.collect()}
    assert found == {"us": ("Sofa B", {"brand": "B"}), "es": ("Sofá", {"brand": None})}


@pytest.mark.parametrize(
    ("day", "day_format", "rows"),
    [
        ("'2026-12-01'", None, 1),
        ("'2026-12-01 23:59:00'", None, 1),
        ("20261201", "yyyyMMdd", 1),
        ("TIMESTAMP'2026-12-02 05:59:00Z'", None, 1),
        ("TIMESTAMP'2026-12-01 05:59:00Z'", None, 0),
    ],
)
def test_the_day_may_be_text_a_number_or_a_timestamp_in_the_stated_zone(inspect, day, day_format, rows):
    inspected, _ = inspect({"sql": ONE_ROW.format(day), "day_format": day_format}, time_zone="America/Chicago")
    assert inspected.count() == rows


def test_days_that_cannot_be_read_are_described(spark, tmp_path):
    sources = {"results": {"sql": ONE_ROW.format("'01/12/2026'")}, "products": {"sql": PRODUCTS}}
    assert "'01/12/2026': set sources.results.day_format" in describe_days(
        spark, make_settings(tmp_path, sources=sources)
    )


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ({"table": "nowhere"}, r"can't read \[sources.results\].*nowhere"),
        ({"path": "nowhere.parquet"}, "Path does not exist"),
        ({"path": ".", "format": "delta"}, "DATA_SOURCE_NOT_FOUND"),
        ({"sql": "SELEC 1"}, "Syntax error"),
        ({"sql": ONE_ROW.format(1), "columns": {"query": "querry"}}, "no column 'querry'.*Did you mean 'query'"),
    ],
)
def test_a_missing_table_or_column_is_named(inspect, results, message):
    with pytest.raises(UserError, match=message):
        inspect(results)
