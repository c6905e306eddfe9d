"""Reading a day must not read the days before it. Files that must stay closed are damaged, so opening one fails."""

from datetime import timedelta
from pathlib import Path

import pytest

from relcascade.errors import UserError
from relcascade.sources.products import read_products
from relcascade.warehouse.catalog import local_path
from tests.sources.conftest import DAY

ROW = "'q' AS query, 1 AS position, 'Pan' AS title"


def damage(spark, table, condition):
    for (file,) in spark.sql(f"SELECT file_path FROM {table}.files WHERE {condition}").collect():
        Path(local_path(file)).write_text("This file is never opened.")


def test_an_iceberg_table_is_pruned_by_days_in_any_spelling_and_loses_no_row(reader):
    spark, table = reader.spark, "relcascade.shop.log"
    spark.sql("CREATE NAMESPACE relcascade.shop")
    spark.sql(f"CREATE TABLE {table} USING iceberg AS SELECT '2026-01-05' AS dt, 'unpartitioned' AS product_id, {ROW}")
    spark._jvm.org.apache.iceberg.spark.Spark3Util.loadIcebergTable(spark._jsparkSession, table).updateSpec().addField(
        "dt"
    ).commit()
    days = "'2025-12-01', '2026-01-04', '2026-01-05T10', '20260105', '2026-01-06', 'soon', NULL"
    spark.sql(f"INSERT INTO {table} SELECT col, col, {ROW} FROM explode(array({days}))")
    damage(spark, table, "partition.dt IN ('2025-12-01', '2026-01-04', '2026-01-06')")
    source = {"table": table, "columns": {"day": "dt"}}
    expected = [("2026-01-05T10",), ("20260105",), ("unpartitioned",)]
    assert reader.rows("product_id", **source) == expected
    assert reader.scan(**source).where("fault = 'bad_day'").count() == 2
    settings = reader.settings(products=source)
    products = read_products(spark, settings, DAY, settings.template)
    assert sorted(map(tuple, products.select("product_id").collect())) == expected


def test_the_latest_snapshot_is_found_without_opening_much_older_ones(reader):
    def read(day):
        settings = reader.settings(products={"path": "products", "columns": {"day": "dt"}})
        return read_products(reader.spark, settings, day, settings.template).first()["product_id"]

    for name in ("2025-11-01", "2026-01-02", "2026-01-06"):
        reader.write(f"products/dt={name}/a.csv", f"product_id,title\n{name},Pan\n")
    assert read(DAY - timedelta(days=30)) == "2025-11-01"
    with pytest.raises(UserError, match="no snapshot on or before 2025-09-27"):
        read(DAY - timedelta(days=100))
    reader.write("products/dt=2025-11-01/a.csv", "This file is never opened.")
    assert read(DAY) == "2026-01-02"
