"""The search log: its shapes, its times, and the rows that can't be read."""

import json
import re
import tomllib
from datetime import date
from types import SimpleNamespace

import pandas as pd
import pytest
from pyspark.sql import functions as F
from pyspark.sql import types as T

from relcascade.daily.extract import extract, source_has_day
from relcascade.errors import UserError
from relcascade.models.text import normalize_locale
from relcascade.quality.source import unreadable_checks
from relcascade.sources.preview import preview_log
from relcascade.sources.results import describe_days, readable, scan_log
from relcascade.sources.times import timestamp
from relcascade.warehouse.inputs import normalized_locale
from tests.manual import ROOT
from tests.sources.conftest import DAY

ONE_ROW = "SELECT {} AS day, 'q' AS query, 1 AS product_id, 1 AS position"


def test_the_manuals_examples_are_read_as_it_shows(reader):
    page = (ROOT / "docs/sources.md").read_text()
    examples = re.findall(
        r"```json\n(.*?)```\n\n```toml\n(.*?)```.*?((?:^\|[^\n]*\n)+)", page, re.DOTALL | re.MULTILINE
    )
    assert len(examples) == 3
    for lines, settings, table in examples:
        source = tomllib.loads(settings)["sources"]["results"]
        reader.write(source["path"], lines)
        header, _, *shown = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
        rows = [row.asDict() | row["slices"] | row["features"] for row in reader.log(**source).collect()]
        assert [[str(row[name] or "") for name in header] for row in rows] == shown


def test_arrays_give_a_row_for_each_place_and_keep_searches_and_pages_apart(reader):
    sql = """SELECT * FROM VALUES
        ('2026-01-05 10:01', 's', array('c'), array('x', 'y'), map('k', 'v')),
        ('2026-01-05 10:00', 's', array('a', ' ', NULL), array('p', 'q', 'r'), map('k', 'w')),
        ('2026-01-05 10:02', NULL, array(), NULL, NULL), ('2026-01-05 10:02', ' ', NULL, NULL, NULL),
        ('2026-01-06 10:00', 's', array('z'), NULL, NULL) AS t(day, id, hits, tags, extra)"""
    columns = {"query": "id", "product_id": "hits", "search_id": "id"}
    log = reader.log(sql=sql, columns=columns, slices=["tags", "extra.k"]).orderBy("page", "position").collect()
    assert [(row["product_id"], row["position"], *row["slices"].values()) for row in log] == [
        ("a", "1", "p", "w"),
        (None, "2", "q", "w"),
        (None, "3", "r", "w"),
        ("c", "1", "x, y", "v"),
        (None, None, None, None),
        (None, None, None, None),
    ]
    assert [row["search_id"] for row in log[:4]] == ["s"] * 4
    assert len({row["search_id"] for row in log} - {None}) == 3


def test_an_array_of_positions_is_used_and_a_log_without_searches_has_no_such_columns(reader):
    sql = f"SELECT DATE'{DAY}' AS day, 'q' AS query, array(7.0D, 8.0D) AS product_id, array(11, 12) AS position"
    assert reader.rows("product_id", "position", sql=sql) == [("7", "11"), ("8", "12")]
    assert not {"search_id", "page"} & set(reader.log(sql=ONE_ROW.format(f"'{DAY}'")).columns)


def test_every_spelling_of_a_time_is_read_and_nothing_else(reader):
    half_past_ten = """2026-01-05T10:30:00Z|2026-01-05T10:30Z|2026-01-05t10:30z|2026-01-05T11:30:00.000+0100
        2026-01-05 10:30:00 UTC|2026-01-05T11:30+01|20260105T103000Z|20260105T0530-0500|2026-01-05T10:30:00,000Z
        2026-01-05T11:30+01:00[Europe/Paris]|2026-01-05 10:30:00 +0000 UTC|2026/01/05 10:30|2026-01-05 10:30
        1767609000|1767609000.0|1767609000000|1767609000000000|1767609000000000000|20260105103000"""
    expected = {text.strip(): "2026-01-05 10:30:00" for text in re.split(r"[|\n]", half_past_ten)}
    expected |= dict.fromkeys(["2026-01-05", " 2026-1-5", "20260105", "2026-01-05T00Z"], "2026-01-05 00:00:00")
    expected |= dict.fromkeys(["05/01/2026", "2026", "2026-01", "10:30:00", "0", "", "2026-02-30", "202601051030"])
    texts = reader.spark.range(1).select(F.explode(F.lit(list(expected))).alias("text"))
    times = texts.select("text", timestamp(F.col("text"), T.StringType(), "yyyyMMddHHmmss").cast("string"))
    assert dict(map(tuple, times.collect())) == expected


@pytest.mark.parametrize(
    ("day", "day_format", "rows"),
    [
        ("'2026-01-05 23:59:00'", None, 1),
        ("20260105", None, 1),
        ("'05/01/2026'", "dd/MM/yyyy", 1),
        ("1767679140000", None, 1),
        ("1767679200", None, 0),
        ("TIMESTAMP'2026-01-06 05:59:00Z'", None, 1),
        ("TIMESTAMP'2026-01-05 05:59:00Z'", None, 0),
    ],
)
def test_a_day_begins_in_the_stated_zone(reader, day, day_format, rows):
    settings = reader.settings({"sql": ONE_ROW.format(day), "day_format": day_format}, time_zone="America/Chicago")
    assert readable(scan_log(reader.warehouse(settings).spark, settings, DAY)).count() == rows


def test_the_nanosecond_timestamps_of_pandas_are_read_or_named(reader, tmp_path):
    days = pd.to_datetime(["2026-01-05 23:59", "2026-01-06 00:00"])
    pd.DataFrame({"day": days, "query": "q", "product_id": 1, "position": 1}).to_parquet(tmp_path / "log.parquet")
    assert reader.log(path="log.parquet").count() == 1
    settings = reader.settings({"path": "log.parquet"}, time_zone="America/Chicago")
    assert "coerce_timestamps" in describe_days(reader.spark, settings)


def test_locales_have_one_spelling_in_python_and_in_spark(reader):
    expected = {"us": "us", "US": "us", " en_US": "en-US", "EN-us": "en-US", "zh_hant_tw": "zh-Hant-TW"}
    expected |= {"es-419": "es-419", "": ""}
    assert {text: normalize_locale(text) for text in expected} == expected
    texts = reader.spark.range(1).select(F.explode(F.lit(list(expected))))
    assert dict(map(tuple, texts.select("col", normalized_locale("col")).collect())) == expected
    sql = ONE_ROW.format(f"'{DAY}'") + ", 'EN_us' AS market"
    assert reader.rows("locale", sql=sql, columns={"locale": "market"}) == [("en-US",)]


def lines(*days):
    return "".join(json.dumps({"day": day, "query": "q", "product_id": 1, "position": 1}) + "\n" for day in days)


def test_old_unreadable_rows_warn_and_only_the_days_own_stop_it(reader):
    old = ["2026-01-01", *["?"] * 30, "2026-01-01", "2026-01-02"]
    reader.write("log.jsonl", lines(*old, *["2026-01-05"] * 4, *["05/01/2026"] * 6))
    bounds = reader.settings().checks
    quiet, broken = (reader.unreadable(day, path="log.jsonl") for day in (date(2026, 1, 2), DAY))
    assert (quiet.rows, quiet.share, broken.rows, broken.share) == (36, 0, 36, 0.6)
    assert [check.passed for each in (quiet, broken) for check in unreadable_checks(each, bounds)] == [0, 1, 0, 0]
    assert "day_format" in broken.advice


def test_a_torn_line_is_counted_though_where_cannot_judge_it(reader):
    reader.write("log.jsonl", lines("2026-01-05") + '{"day": "2026-01-05", "que\n' + lines("2026-01-05"))
    unreadable = reader.unreadable(path="log.jsonl", where="query = 'q'")
    assert (unreadable.rows, unreadable.share) == (1, pytest.approx(1 / 3))
    assert unreadable.sample.first()["as_logged"] == '{"day": "2026-01-05", "que'


def test_a_partition_without_a_day_is_spread_over_all_days(reader):
    row = '{"query": "q", "product_id": 1, "position": 1}\n'
    for value, text in {"2026-01-04": row * 6, DAY: row * 2 + "{\n", "__HIVE_DEFAULT_PARTITION__": row * 3}.items():
        reader.write(f"log/day={value}/a.json", text)
    unreadable = reader.unreadable(path="log")
    assert (unreadable.rows, unreadable.share) == (4, 0.5)  # The torn line and a third of the 3, beside 2 good rows.
    warehouse = reader.warehouse(reader.settings({"path": "log"}))
    assert [source_has_day(warehouse, day) for day in (DAY, date(2026, 1, 6))] == [True, False]


def test_doctor_shows_rows_as_they_were_read_or_says_why_there_are_none(reader):
    shown = preview_log(reader.spark, reader.settings({"sql": ONE_ROW.format(1767609000)}))
    assert shown.startswith("Its days run from 2026-01-05 to 2026-01-05.")
    assert shown.split()[-4:] == ["default", "q", "1", "1"]
    with pytest.raises(UserError, match=r"'01/12/2026': set sources.results.day_format"):
        preview_log(reader.spark, reader.settings({"sql": ONE_ROW.format("'01/12/2026'")}))


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ({"table": "nowhere"}, r"can't read \[sources.results\].*nowhere"),
        ({"path": "nowhere.parquet"}, "Path does not exist"),
        ({"path": ".", "format": "delta"}, "DATA_SOURCE_NOT_FOUND"),
        ({"sql": "SELEC 1"}, "Syntax error"),
        ({"sql": ONE_ROW.format(1), "where": "actoin = 1"}, r"actoin(.|\n)*`where`"),
        ({"sql": ONE_ROW.format(1), "columns": {"query": "querry"}}, "no column 'querry'.*Did you mean 'query'"),
        ({"sql": ONE_ROW.format("named_struct('utc', 1)")}, "Name one of them: day.utc"),
        ({"sql": "SELECT array(1) AS product_id, 1 AS n", "columns": {"position": "n"}}, "Remove columns.position"),
    ],
)
def test_a_faulty_source_is_named(reader, results, message):
    with pytest.raises(UserError, match=message):
        reader.log(**results)


def test_extract_stops_a_day_that_is_largely_unreadable_and_says_why(reader):
    reader.write("log.jsonl", lines("2026-01-05", "05/01/2026", "2026-01-05"))
    settings = reader.settings({"path": "log.jsonl"}, {"sql": "SELECT 1 AS product_id, 'Pan' AS title"})
    release = SimpleNamespace(name="release", template=settings.template)  # No model runs in extract.
    with pytest.raises(UserError, match=r"unreadable_share is 0.3333 .*day_format(.|\n)*05/01/2026"):
        extract(reader.warehouse(settings), release, DAY, "run")


@pytest.mark.parametrize("day", ["20260105D", "binary('2026-01-05')"])
def test_a_day_stored_as_a_float_or_as_bytes_is_read(reader, day):
    assert reader.log(sql=f"SELECT {day} AS day, 'q' AS query, 1 AS product_id, 1 AS position").count() == 1


def test_decimal_commas_are_read_inside_arrays(reader):
    sql = "SELECT '2026-01-05' AS day, 'q' AS query, array(1) AS product_id, array('0,5') AS score"
    assert reader.rows("features.score", sql=sql, features=["score"], decimal=",") == [(0.5,)]
