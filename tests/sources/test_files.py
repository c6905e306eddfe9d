"""Sources that are files: formats, CSV as people write it, partitions and TREC runs."""

import gzip
import json

import pandas as pd
import pytest

from relcascade.errors import UserError
from relcascade.formats.trec import read_qrels
from relcascade.sources.delimited import find_header
from relcascade.sources.files import format_of
from relcascade.sources.table import explained_read_errors

HEADER = "day,query,product_id,position\n"
SHOWN = ("query", "product_id", "position")
ROW = {"day": "2026-01-05", "query": "q", "product_id": 1, "position": 1}


def test_the_extension_gives_the_format():
    paths = ["a.CSV", "log/*.tsv.gz", "s3://b/a.jsonl.zst", "a.snappy.parquet", "a.run", "log", "v1.2/000000_0"]
    assert list(map(format_of, paths)) == ["csv", "csv", "json", "parquet", "trec", None, None]
    with pytest.raises(UserError, match="Save its rows as CSV"):
        format_of("a.xlsx")


@pytest.mark.parametrize(
    ("head", "separator", "columns"),
    [
        ("product_id;title\n1;a, b, c", ";", ("product_id", "title")),
        ('Title\n\n"Product ID"\tTITLE\t\tx\tx\n', "\t", ("Product ID", "TITLE", "_c2", "x", "_c4")),
        ("sep=|\r\nproduct_id|title\r\n", "|", ("product_id", "title")),
    ],
)
def test_the_header_is_the_row_with_the_most_wanted_names(head, separator, columns):
    assert find_header("a.csv", head, ["product_id", "title"], None)[0] == (separator, columns)


@pytest.mark.parametrize(("head", "message"), [("1,Pan", "a.csv has no header"), ("title,Title", "several columns")])
def test_a_missing_or_ambiguous_header_names_the_file(head, message):
    with pytest.raises(UserError, match=message):
        find_header("a.csv", head, ["product_id", "title"], None)


def test_a_folder_of_csv_is_read_with_no_options_however_each_part_was_saved(reader):
    texts = ['12" pan, with lid', '"Oslo" sofa', "red\npan", "c:\\", "poêle"]
    written = pd.DataFrame({"day": "2026-01-05", "note": texts[0], "query": texts, "product_id": "007", "position": 1})
    reader.write("log/a.csv", written.to_csv(index=False))
    reader.write("log/b [1].csv.gz", gzip.compress(b"position\tproduct_id\tquery\tday\n2\t3\tdesk\t2026-01-05\n"))
    saved = "\ufeffExport, January;;;\n\nDay;Query;Product ID;Position;Note\n;;;;\n2026-01-05;lamp;4;5\n"
    reader.write("log/c.csv", saved.replace("\n", "\r\n", 3) + '2026-01-05;bed;6;7;"quoted"\r\n')
    reader.write("log/_SUCCESS", "")
    expected = [*((text, "007", "1") for text in texts), ("desk", "3", "2"), ("lamp", "4", "5"), ("bed", "6", "7")]
    assert reader.rows(*SHOWN, path="log") == sorted(expected, key=str)
    assert reader.unreadable(path="log").rows == 0


def test_csv_that_spark_wrote_and_csv_without_a_header_keep_working(reader):
    reader.write("spark.data", HEADER + '2026-01-05,"12\\" pan, red",1,2\n')
    assert reader.rows(*SHOWN, path="spark.data", format="csv", options={"header": True}) == [
        ('12" pan, red', "1", "2")
    ]
    reader.write("bare.csv", "2026-01-05,pan,1,2\n")
    columns = {name: f"_c{place}" for place, name in enumerate(["day", *SHOWN])}
    assert reader.rows(*SHOWN, path="bare.csv", columns=columns) == [("pan", "1", "2")]


def test_short_long_and_swallowed_csv_lines_are_counted(reader):
    rows = ["pan,1,1", "pa", "pan, red,1,1", '"never closed,1,1', "swallowed,1,1"]
    reader.write("log.csv", HEADER + "\n".join(f"2026-01-05,{row}" for row in rows))
    assert reader.rows(*SHOWN, path="log.csv") == [("pan", "1", "1")]
    assert reader.unreadable(path="log.csv").share == 4 / 5


def test_another_encoding_and_decimal_commas_are_named_and_then_read(reader):
    text = "day;query;product_id;position;views;score\n2026-01-05;poêle;1;1;3;1\n2026-01-05;pan;1;1;1.200;0,91\n"
    reader.write("log.csv", text.encode("cp1252"))
    source = {"path": "log.csv", "columns": {"impressions": "views"}, "features": ["score"]}
    unreadable = reader.unreadable(**source)
    assert unreadable.share == 1
    assert "windows-1252" in unreadable.advice
    assert "sources.results.decimal" in unreadable.advice
    source |= {"options": {"encoding": "windows-1252"}, "decimal": ","}
    assert reader.rows("query", "impressions", "features.score", **source) == [("pan", "1200", 0.91), ("poêle", "3", 1)]


def test_a_json_file_may_be_one_array(reader):
    reader.write("log.json", '[\n {"day": "2026-01-05",\n  "query": "q", "product_id": 1, "position": 2}\n]')
    assert reader.rows(*SHOWN, path="log.json") == [("q", "1", "2")]


def test_a_day_is_read_from_its_own_partition_whose_values_are_text(reader):
    rows = pd.DataFrame({"query": ["q"], "product_id": [1.0], "position": [1]})
    reader.write("log/day=2026-01-03/ranker=1/a.parquet", "This file is never opened.")
    reader.write("log/day=2026-01-04/ranker=1/a.parquet", rows.assign(product_id=1))
    reader.write("log/day=2026-01-05/ranker=1.1/a.parquet", rows)
    reader.write("log/day=2026-01-05/ranker=1.10/a.parquet", rows.assign(market="us"))
    columns = {"ranker": "ranker", "locale": "market"}
    for path in ("log", "log/*/*/*.parquet"):
        found = reader.rows("ranker", "locale", "product_id", path=path, columns=columns)
        assert found == [("1.1", "", "1"), ("1.10", "us", "1")]
    reader.write("log/day=2026-01-05/ranker=2/odd.parquet", rows.assign(product_id="1"))
    with pytest.raises(UserError, match=r"odd\.parquet"), explained_read_errors():
        reader.log(path="log").collect()


def test_a_delta_table_is_not_mistaken_for_a_folder_of_parquet(reader):
    reader.write("log/_delta_log/00000000000000000000.json", "{}")
    with pytest.raises(UserError, match=r'log is a Delta table.*format = "delta"'):
        reader.log(path="log/day=2026-01-05")


def test_a_column_of_dates_is_filtered_inside_parquet(reader):
    day = pd.Timestamp("2026-01-05").date()
    reader.write("log.parquet", pd.DataFrame({"day": [day], "query": "q", "product_id": 1, "position": 1}))
    reader.spark.conf.set("spark.sql.maxMetadataStringLength", "1000")
    plan = reader.log(path="log.parquet")._jdf.queryExecution().executedPlan().toString()
    assert "GreaterThanOrEqual(day,2026-01-05)" in plan.split("PushedFilters")[1]


def test_a_trec_run_has_a_ranker_for_each_tag_and_a_search_for_each_topic(reader):
    reader.write("a.run", "q1 Q0 1 1 9 r\nq1 Q0 2 2 8 r\nq1 Q0 1 3 1 r\nq1 Q0 2 1 9 s\nq1 Q0\n")
    reader.write("a.run.topics", "q1\tred pan\n")
    source = {"path": "a.run", "options": {"day": "2026-01-05"}}
    assert reader.rows("ranker", "search_id", "position", "product_id", **source) == [
        ("r", "q1", "1", "1"),
        ("r", "q1", "2", "2"),
        ("r", "q1", "3", "1"),
        ("s", "q1", "1", "2"),
    ]
    assert reader.unreadable(**source).rows == 1


def test_a_long_csv_row_is_counted_even_if_its_last_cells_are_empty(reader):
    rows = ["pan,1,1,,", "pan, red,1,1,,", '"pot, big, red, old",2,1', "lid,3,1"]
    reader.write("log.csv", HEADER.replace("\n", ",a,b\n") + "".join(f"2026-01-05,{row}\n" for row in rows))
    assert reader.rows("query", path="log.csv") == [("lid",), ("pan",), ("pot, big, red, old",)]
    assert reader.unreadable(path="log.csv").rows == 1


def test_json_lines_lose_no_rows_beside_or_inside_arrays(reader):
    reader.write("batches.jsonl", f"{json.dumps([ROW, ROW])}\n" * 2)
    assert reader.log(path="batches.jsonl").count() == 4
    reader.write("log/a.json", json.dumps([ROW], indent=1))
    reader.write("log/b.json", f"{json.dumps(ROW)}\n" * 2)
    with pytest.raises(UserError, match=r"a\.json is one JSON array, and .*b\.json is not"):
        reader.log(path="log")


def test_a_run_and_its_qrels_read_ids_and_topics_alike(reader, tmp_path):
    words = {"a%20b+c": "a b+c", "a%C2%A0b": "a\u00a0b", "5%25": "5%", "x%2Fy%20z": "x%2Fy%20z", "9%": "9%"}
    reader.write("a.run", "".join(f"q1 Q0 {word} 1 1 r\n" for word in words))
    reader.write("a.qrels", "".join(f"q1 0 {word} 1\n" for word in words))
    reader.write("a.run.topics", "\ufeffq1\tred pan \tnote\nq1 red pan\n")
    source, expected = {"path": "a.run", "options": {"day": "2026-01-05"}}, {("red pan", id) for id in words.values()}
    qrels = read_qrels(tmp_path / "a.qrels", tmp_path / "a.run.topics", None)
    assert set(reader.rows("query", "product_id", **source)) == expected
    assert set(zip(qrels["query"], qrels["product_id"], strict=True)) == expected
    reader.write("a.run.topics", "q1\tred pan\nq1\tblue pan\n")
    with pytest.raises(UserError, match="id 'q1' two texts"):
        reader.log(**source)
