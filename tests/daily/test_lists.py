"""From log rows to the lists that users saw, and on to their figures."""

from datetime import date

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relcascade.config.running import Metrics
from relcascade.daily.lists import build_results, distinct_pairs
from relcascade.errors import UserError
from relcascade.metrics.per_query import query_metrics
from relcascade.scale import Scale
from relcascade.sources.products import read_products
from relcascade.sources.rejection import rejected_rows, validate_rows
from relcascade.sources.results import readable, scan_log
from relcascade.tables.working import RESULTS
from tests.brute_force import FIGURES, mean_over_searches
from tests.kit import make_settings
from tests.metrics.days import labels_of, random_searches

DAY = date(2026, 12, 1)
PRODUCTS = """SELECT * FROM VALUES ('1', 'Sofa', 'seats'), ('2', 'Desk', 'tables'), ('3', 'Pan', 'pots'), ('4', ' ', '')
    AS t(product_id, title, category)"""


@pytest.fixture(scope="module")
def read(spark, tmp_path_factory):
    def run(results, **products):
        sources = {"results": results, "products": {"sql": PRODUCTS, **products}}
        settings = make_settings(tmp_path_factory.mktemp("lists"), sources=sources)
        log, catalogue = (
            readable(scan_log(spark, settings, DAY)),
            read_products(spark, settings, DAY, settings.template),
        )
        rows = validate_rows(log, catalogue, settings.template)
        return rows, build_results(rows, settings)

    return run


def log(values, columns="query, product_id, position, views", slices=(), **mapping):
    sql = f"SELECT DATE'{DAY}' AS day, * FROM VALUES {values} AS t({columns})"
    return {"sql": sql, "columns": mapping or {"impressions": "VIEWS"}, "slices": slices}


def figures(results, grades, k=10):
    return pd.DataFrame(query_metrics(results.toArrow(), labels_of(grades), Metrics(k=(k,)), Scale()).to_pylist())


def entries(results):
    rows = results.orderBy("position", "product_id").select("position", "product_id", "impressions", "source_rows")
    return list(map(tuple, rows.collect()))


def test_each_bad_row_is_set_aside_with_its_reason_and_a_shown_one_keeps_its_place(read):
    rows, results = read(
        log(
            """(NULL, '1', '1', '1'), (' \\t', '1', '1', '1'), (repeat('q', 501), '1', '1', '1'), ('q', '2', NULL, '1'),
            ('q', '2', '-1', '1'), ('q', '2', 'top', '1'), ('q', '2', 'NaN', '1'), ('q', '2', '9', 'many'),
            ('q', '99', '0', '1'), ('q', NULL, '1', '1'), ('q', '', NULL, '3'),
            ('q', '', '1.5', '1'), ('q', '4', '2', '1'), ('q', '1', '3', NULL)"""
        )
    )
    assert dict(map(tuple, rejected_rows(rows).groupBy("reason").count().collect())) == {
        "blank_query": 2,
        "query_too_long": 1,
        "bad_position": 4,
        "bad_impressions": 1,
        "product_not_found": 1,
        "blank_product_id": 2,
        "blank_title": 1,
    }
    places = [(None, None, 3), (1, "99", 1), (2, None, 1), (3, None, 1), (4, "4", 1), (5, "1", 1)]
    assert [entry[:3] for entry in entries(results)] == places
    assert [row["product_text"] for row in distinct_pairs(results).collect()] == ["Sofa"]


def test_without_searches_the_logged_positions_are_numbered_and_shared(read):
    _, results = read(log("('Sofa', 1.0D, 0, 1), ('sofa ', 1.0D, 5, 9), ('SOFA', 2.0D, 0, 2), ('Sofa', 1.0D, 5, 0)"))
    assert entries(results) == [(1, "1", 1, 1), (1, "2", 2, 1), (2, "1", 9, 2)]
    assert results.select("query").distinct().collect() == [("sofa ",)]
    assert set(results.drop("product_text").dtypes) == set(RESULTS.types.items()) - {
        ("day", "date"),
        ("run_id", "string"),
    }


def test_the_rows_of_one_search_are_pages_copies_or_empty(read):
    values = """('q', 1, array(1, 2)), ('q', 1, array(1, 2)), ('q', 1, array()), ('q', 1, array(3)),
        ('q', 2, array(1, 2)), ('q', 2, array(1, 2, 3)), ('q', 3, array()), ('q', 3, NULL)"""
    _, results = read(log(values, "query, id, product_id", search_id="id"))
    assert entries(results) == [(None, None, 1, 3), (1, "1", 2, 4), (2, "2", 2, 4), (3, "3", 2, 2)]


def test_an_empty_row_of_a_search_with_results_counts_for_no_slice(read):
    values = "('s1', 'q', NULL, NULL, 'mobile'), ('s1', 'q', 1, 1, NULL), ('s1', 'q', 2, 2, NULL)"
    _, results = read(log(values, "id, query, product_id, position, device", ["device"], search_id="id"))
    rows = figures(results, {("q", "1"): 4, ("q", "2"): 0})
    assert "mobile" not in set(rows["slice_value"])
    assert set(rows["zero_result_rate"]) == {0}


@settings(max_examples=2)
@given(st.integers(0, 999))
@pytest.mark.parametrize("as_arrays", [True, False], ids=["a row for each search", "a row for each result"])
def test_a_log_of_searches_gives_the_mean_over_them(read, tmp_path_factory, as_arrays, seed):
    (searches, grades), rng = random_searches(seed), np.random.default_rng(seed)
    rows = pd.DataFrame(searches, columns=["ranker", "query", "product_id"]).assign(day=DAY)
    rows["device"] = devices = rng.choice(["phone", "desk"], len(rows))
    columns = {"ranker": "ranker"}
    if not as_arrays:  # Some rows are logged twice, and positions have gaps.
        rows, columns = rows.rename_axis("id").reset_index().explode("product_id"), columns | {"search_id": "id"}
        rows["position"] = (3 * rows.groupby("id").cumcount()).where(rows["product_id"].notna())
        rows = pd.concat([rows, rows.sample(frac=0.2, random_state=seed)]).sample(frac=1, random_state=seed)
    rows.to_parquet(path := tmp_path_factory.mktemp("log") / "log.parquet", index=False)
    _, results = read({"path": str(path), "columns": columns, "slices": ["device"]})
    ours = figures(results, grades, k=5).set_index(["slice_value", "ranker", "query"]).sort_index()
    for value in ("all", "phone", "desk"):
        own = [search for search, device in zip(searches, devices, strict=True) if value in ("all", device)]
        pd.testing.assert_frame_equal(ours.loc[value, FIGURES], mean_over_searches(own, grades, 5), atol=1e-9)
        assert ours.loc[value, "impressions"].sum() == pytest.approx(len(own))


def test_without_searches_each_device_gets_its_own_list_and_a_list_its_top_products_slice(read):
    values = """('q', 1, 1, 6, 'desk', 'ad'), ('q', 2, 2, 6, 'desk', 'free'), ('q', NULL, NULL, 2, 'desk', NULL),
        ('q', 2, 1, 2, 'phone', 'ad'), ('q', 1, 2, 2, 'phone', 'free')"""
    source = log(values, "query, product_id, position, views, device, kind", slices=["device", "kind"])
    rows = figures(read(source, slices=["category"])[1], {("q", "1"): 4, ("q", "2"): 0})
    assert {(row.slice, row.slice_value): [row.impressions, round(row.mrr, 9)] for row in rows.itertuples()} == {
        ("all", "all"): [10, 0.7],
        ("device", "desk"): [8, 0.75],
        ("device", "phone"): [2, 0.5],
        ("kind", "ad"): [8, 0.875],
        ("kind", None): [2, 0],
        ("category", "seats"): [8, 0.875],
    }
    assert dict(rows["slices"][0]) == {"category": "seats", "device": "desk", "kind": "ad"}
    assert {each["slice_value"]: each["share"] for each in rows["slice_shares"][0]}["phone"] == 0.2


def test_revenue_is_summed_once_for_each_search_and_split_by_slice(read):
    values = """('s1', 'q', 1, 1, NULL, 'a'), ('s1', 'q', 1, 1, '0.5', 'a'), ('s1', 'q', 1, 1, '0.5', 'a'),
        ('s2', 'q', 1, 1, '2', 'b'), ('s3', 'q', 1, 1, 'NaN', 'b'),
        (NULL, 'r', 2, 1, '1', 'a'), (NULL, 'r', 2, 1, '1', 'a')"""
    source = log(values, "id, query, product_id, position, spend, seller", ["seller"], search_id="id", revenue="spend")
    rows = read(source)[1].orderBy("query").select("impressions", "revenue", "slice_revenue").collect()
    assert list(map(tuple, rows)) == [(3, 2.5, [0.5, 2]), (2, 2, [2])]


@pytest.mark.parametrize(
    ("values", "revenue"),
    [
        ("('q', array(1, 2), array('1.5', NULL)), ('q', array(1), array()), ('q', array(1), NULL)", 1.5),
        ("('q', array(1, 2), array('$1.50', '0'))", None),
        ("('q', array(1, 2), array('Infinity', '0'))", None),
        ("('q', array(1, 2), array('1.5'))", None),
    ],
)
def test_revenue_that_cannot_be_read_is_a_fault_but_the_result_stays(spark, tmp_path, values, revenue):
    sources = {"results": log(values, "query, product_id, spend", revenue="spend"), "products": {"sql": PRODUCTS}}
    rows = (scanned := scan_log(spark, make_settings(tmp_path, sources=sources), DAY)).toPandas()
    assert set(rows["fault"].fillna("none")) == {"none" if revenue else "bad_revenue"}
    assert (readable(scanned).count(), rows["revenue"].sum()) == (len(rows), revenue or 0)


def test_one_revenue_for_a_whole_list_is_refused(read):
    with pytest.raises(UserError, match="one amount for each id"):
        read(log("('q', array(1, 2), 1.5)", "query, product_id, spend", revenue="spend"))
