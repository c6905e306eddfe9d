import json
from datetime import date
from pathlib import Path

import pytest
from pyspark.sql import functions as F

from relcascade.errors import UserError
from relcascade.tables.history import RELEASES
from relcascade.tables.published import PUBLISHED_DAYS
from relcascade.warehouse.run import Run
from relcascade.warehouse.store import TABLES

DAY, NEXT_DAY = date(2026, 1, 1), date(2026, 1, 2)


def summary(warehouse, labels):
    row = {
        "labels": labels,
        "published_at": None,
        "rejected_rows": 0,
        "source_rows": 9,
        "profile": None,
        "metrics": None,
    }
    return warehouse.rows(PUBLISHED_DAYS, [row])


def live(warehouse):
    return {(row["day"], row["run_id"], row["labels"]) for row in warehouse.read(PUBLISHED_DAYS).collect()}


def test_every_table_is_created_as_declared(warehouse):
    for table in TABLES:
        fields = warehouse.read(table).schema
        assert [(f.name, f.dataType.simpleString(), f.metadata["comment"]) for f in fields] == list(table.columns)
        assert set(table.key) <= set(table.types)


def test_a_day_is_replaced_alone_by_name_and_never_by_an_older_run(warehouse):
    for day, run_id, labels in ((DAY, "1", 10), (NEXT_DAY, "2", 20), (DAY, "4", 40)):
        warehouse.replace_day(PUBLISHED_DAYS, Run(day, run_id, "r"), summary(warehouse, labels))
    with pytest.raises(UserError, match="A newer run, 4"):
        warehouse.replace_day(PUBLISHED_DAYS, Run(DAY, "3", "r"), summary(warehouse, 30))
    assert live(warehouse) == {(DAY, "4", 40), (NEXT_DAY, "2", 20)}
    warehouse.replace_day(PUBLISHED_DAYS, Run(DAY, "5", "r"), summary(warehouse, 0).limit(0))
    assert live(warehouse) == {(NEXT_DAY, "2", 20)}


def test_a_newer_run_that_commits_between_the_check_and_the_write_still_wins(warehouse, new_warehouse, monkeypatch):
    rival = new_warehouse(warehouse.settings)
    warehouse.replace_day(PUBLISHED_DAYS, Run(DAY, "1", "r"), summary(warehouse, 10))
    check = warehouse.refuse_if_superseded

    def check_then_lose_the_race(table, run):
        check(table, run)
        rival.replace_day(PUBLISHED_DAYS, Run(DAY, "3", "r"), summary(rival, 30))

    monkeypatch.setattr(warehouse, "refuse_if_superseded", check_then_lose_the_race)
    with pytest.raises(UserError, match="A newer run, 3"):
        warehouse.replace_day(PUBLISHED_DAYS, Run(DAY, "2", "r"), summary(warehouse, 20))
    assert live(warehouse) == {(DAY, "3", 30)}


def test_rows_that_differ_from_the_declaration_are_refused(warehouse):
    with pytest.raises(TypeError, match="labels"):
        warehouse.replace_day(
            PUBLISHED_DAYS, Run(DAY, "1", "r"), summary(warehouse, 1).withColumn("labels", F.lit("x"))
        )


def test_a_table_of_a_later_format_is_refused(warehouse, new_warehouse):
    warehouse.spark.sql(f"ALTER TABLE {warehouse.open(RELEASES)} SET TBLPROPERTIES ('relcascade.format-version' = 99)")
    with pytest.raises(UserError, match="newer relcascade"):
        new_warehouse(warehouse.settings).read(RELEASES)


@pytest.mark.parametrize("version", [1, 2])
def test_tables_of_an_earlier_format_open_whole_in_the_current_one(warehouse, version):
    released = json.loads(Path(__file__).with_name(f"format_{version}.json").read_text())
    spark = warehouse.spark
    spark.sql(f"CREATE NAMESPACE {warehouse.namespace}")
    values = {"array<struct<slice:string,slice_value:string,share:double>>": "array(struct('a', 'b', 1))"}
    values |= {"date": "DATE'2026-01-01'", "timestamp": "now()", "array": "array(0.5)", "map": "map('a', 1)"}
    for table in [table for table in TABLES if table.name in released]:
        name, columns = f"{warehouse.namespace}.{table.name}", released[table.name]
        kinds = {column.split("`")[1]: column.split()[1] for column in columns.split(", ")}
        cells = {name: values.get(kind) or values.get(kind.split("<")[0], 1) for name, kind in kinds.items()}
        row = ", ".join(f"CAST({cells[name]} AS {kind}) AS `{name}`" for name, kind in kinds.items())
        stamp = f"TBLPROPERTIES ('relcascade.format-version' = {version})"
        spark.sql(f"CREATE TABLE {name} USING iceberg {stamp} AS SELECT {row}")
        before, after = spark.table(name).first().asDict(), warehouse.read_frozen(table)
        assert after.dtypes == list(table.types.items())
        assert after.first().asDict() == dict.fromkeys(table.types) | before
        assert [field.metadata["comment"] for field in spark.table(name).schema] == [
            c.description for c in table.columns
        ]
