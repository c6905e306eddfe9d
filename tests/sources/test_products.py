"""The catalogue: which of a product's rows is read, and what is said when that is in doubt."""

import logging

import pytest

from relcascade.errors import UserError
from relcascade.quality.source import rejection_checks
from relcascade.sources.preview import preview_products
from relcascade.sources.products import Products, catalogue, read_products
from tests.sources.conftest import DAY

WITH_LOCALE = {"table": "unused", "columns": {"locale": "locale"}}
TWO_TITLES = (
    "SELECT * FROM VALUES ('1', 'Pan', 'a'), ('1', 'Bratpfanne', 'b'), ('2', 'Sofa', 'a') AS t(product_id, title, {})"
)


def chosen(reader, products, results=None, template=None):
    settings = reader.settings(results, products, template)
    rows = read_products(reader.spark, settings, DAY, settings.template)
    return catalogue(rows, rows, settings.template, "product_slices").collect()


def test_product_text_comes_from_the_locale_and_the_latest_snapshot(reader):
    sql = """SELECT * FROM VALUES (1, 'Old', 'US', '2026-01-03', 'B'), (1, 'Sofa', 'US', '2026-01-04', 'B'),
        (1, NULL, 'us', '2026-01-04', 'B'), (1, 'Sofá', 'es', '2026-01-04', NULL), (1, 'Undated', 'us', NULL, 'B'),
        (1, 'New', 'us', '2026-01-06', 'B') AS t(product_id, title, market, dt, brand)"""
    products = {"sql": sql, "columns": {"locale": "market", "day": "dt"}, "slices": ["brand"]}
    rows = chosen(reader, products, WITH_LOCALE, {"product": "{title} {brand}"})
    found = {row["locale"]: (row["product_text"], row["product_slices"]) for row in rows}
    assert found == {"us": ("Sofa B", {"brand": "B"}), "es": ("Sofá", {"brand": None})}


def test_updated_at_takes_the_latest_row_of_the_day_or_else_the_first_after_it(reader):
    sql = """SELECT * FROM VALUES (1, 'A long old title', '2024-01-01'), (1, 'Pan', '2026-01-05T23:59Z'),
        (1, 'A long new title', '2026-01-06'), (2, 'Desk', '2026-02-01'), (2, 'A later desk', '2026-03-01'),
        (3, 'Sofa', NULL), (3, 'A later sofa', '2026-03-01'), (4, 'Lamp', '2020-01-01'), (4, 'An undated lamp', NULL),
        (5, 'Draft', NULL) AS t(product_id, title, changed)"""
    rows = chosen(reader, {"sql": sql, "columns": {"updated_at": "changed"}, "where": "title != 'Draft'"})
    assert {row["product_id"]: row["product_text"] for row in rows} == {
        "1": "Pan",
        "2": "Desk",
        "3": "Sofa",
        "4": "Lamp",
    }


def test_nested_fields_and_arrays_read_as_text(reader):
    reader.write(
        "p.jsonl", '{"product_id": 1, "title": {"en": "Pan", "de": "Pfanne"}, "tags": ["a", null, "b"], "no": []}'
    )
    products = {"path": "p.jsonl", "columns": {"title": "title.en"}, "slices": ["tags", "no"]}
    (row,) = chosen(reader, products, template={"product": "{title} / {title.de} ({tags})"})
    assert (row["product_text"], row["product_slices"]) == ("Pan / Pfanne (a, b)", {"tags": "a, b", "no": None})
    with pytest.raises(UserError, match=r"title\.de, title\.en"):
        chosen(reader, {"path": "p.jsonl"})


@pytest.mark.parametrize(("column", "setting"), [("last_modified", "updated_at"), ("language", "locale")])
def test_titles_that_an_unmapped_column_tells_apart_stop_the_day(reader, column, setting):
    settings = reader.settings(products={"sql": TWO_TITLES.format(column)})
    with pytest.raises(UserError, match=f"'Bratpfanne' and 'Pan'.*columns.{setting} = \"{column}\""):
        preview_products(reader.spark, settings)


def test_other_conflicting_titles_warn_if_the_product_was_shown(reader, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("relcascade"), "propagate", True)
    settings = reader.settings(products={"sql": TWO_TITLES.format("colour")})
    products = Products(reader.spark, settings, DAY, settings.template)
    products.check(reader.spark.sql("SELECT '2' AS product_id"))
    assert "several titles" not in " ".join(caplog.messages)
    products.check(reader.spark.sql("SELECT '1' AS product_id"))
    assert "The longest is graded" in " ".join(caplog.messages)


def test_products_missing_from_a_snapshot_point_to_updated_at(reader):
    checks = rejection_checks({None: 1, "product_not_found": 2}, reader.settings().checks, None, has_snapshots=True)
    assert ["columns.updated_at" in check.advice for check in checks if not check.passed] == [True, True]


def test_a_garbled_catalogue_stops_until_its_encoding_is_named(reader):
    reader.write("p.csv", "product_id,title\n1,Poêle\n".encode("cp1252"))
    with pytest.raises(UserError, match=r"1 of the 1 rows .* encoding"):
        preview_products(reader.spark, reader.settings(products={"path": "p.csv"}))
    settings = reader.settings(products={"path": "p.csv", "options": {"encoding": "cp1252"}})
    assert preview_products(reader.spark, settings).split()[-2:] == ["1", "Poêle"]


def test_a_title_that_changed_after_hundreds_of_versions_is_reported(reader):
    sql = "SELECT 1 AS product_id, if(id = 4999, 'Pot', 'Pan') AS title, id AS updated FROM range(5000)"
    with pytest.raises(UserError, match=r"'Pan' and 'Pot'.*columns.updated_at"):
        preview_products(reader.spark, reader.settings(products={"sql": sql}))
