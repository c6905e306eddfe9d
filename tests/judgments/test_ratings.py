import json
import zipfile
from datetime import UTC, datetime

import openpyxl
import pandas as pd
import pytest

from relcascade.errors import UserError
from relcascade.judgments.layouts import RatingFile
from relcascade.judgments.ratings import read_ratings
from tests.judgments.files import task
from tests.kit import make_settings, public_data

CLEAN = pd.DataFrame(
    [
        ("null", "007", 'Caf\u00e9 table, 30"; oak', "4"),
        ("NA", "12", "Two\nlines", "0"),
        ("0123", "13", "=1+1 d\u00e9cor", "2"),
    ],
    columns=["query", "product_id", "title", "grade"],
)
HEADER = "query,product_id,title,grade\n"


def read(path, encoding=None, **sections):
    return read_ratings(
        RatingFile(path, encoding=encoding), make_settings(path.parent, **sections), datetime(2026, 1, 1, tzinfo=UTC)
    )


def write_sheet(path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"notes": ["see the next sheet"]}).to_excel(book, sheet_name="notes")
        CLEAN.to_excel(book, sheet_name="labels", startrow=2, index=False)
        book.sheets["labels"]["C6"].data_type = "s"


WRITERS = {
    "plain.csv": lambda path: CLEAN.to_csv(path, index=False),
    "semicolons.csv": lambda path: CLEAN.replace("4", "4,0").to_csv(path, sep=";", index=False),
    "bom.CSV": lambda path: CLEAN.to_csv(path, encoding="utf-8-sig", index=False, lineterminator="\r\n"),
    "windows.csv": lambda path: CLEAN.to_csv(path, encoding="cp1252", index=False),
    "utf16.tsv": lambda path: CLEAN.to_csv(path, sep="\t", encoding="utf-16", index=False),
    "titled.csv": lambda path: path.write_text("Ratings\n\n" + CLEAN.to_csv(index=False) + ",,,\n\n"),
    "headers.csv": lambda path: CLEAN.to_csv(path, header=[" Query", "Product ID", "TITLE", "Grade "]),
    "names.csv": lambda path: CLEAN.replace("4", "excellent").to_csv(path, index=False),
    "lines.jsonl": lambda path: CLEAN.astype({"grade": int}).to_json(path, orient="records", lines=True),
    "columns.parquet": lambda path: CLEAN.astype({"grade": float}).to_parquet(path),
    "book.xlsx": write_sheet,
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, name):
    WRITERS[name](tmp_path / name)
    WRITERS["plain.csv"](tmp_path / "reference.csv")
    import_id, ratings = read(tmp_path / name)
    assert ratings["query"].tolist() == ["null", "NA", "0123"]
    assert ratings["product_id"].tolist() == ["007", "12", "13"]
    assert [text["title"] for text in ratings["text"]] == CLEAN["title"].tolist()
    assert ratings["grade"].tolist() == [4, 0, 2]
    assert import_id == read(tmp_path / "reference.csv")[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "a,1,x,4\n\nb,2,y,7\n", r"off the \[scale\].*row 4: '7'"),
        (HEADER + " ,1,x,4\n", "'query' is blank.*row 2"),
        (HEADER + "a,1,,4\n", "'title' is blank"),
        (HEADER + "a,1,x, y,4\n", "Row 2 .* more cells than the header"),
        (HEADER + 'a,1,"x,4\nb,2,y,3\n', "a quote is out of place"),
        ('query\tproduct_id\ttitle\tgrade\na\t1\t"Sign\t4\nb\t2\tRod 12"\t0\n', "a quote is out of place"),
        ("query,sku,title,grade\na,1,x,4\n", "no column 'product_id'. It has: query, sku"),
        ("query,product_id,title,grade,Grade\na,1,x,4,3\n", "several columns named 'grade'"),
        (HEADER, "no ratings"),
        ("", "no column"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, message):
    (tmp_path / "bad.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        read(tmp_path / "bad.csv")


@pytest.mark.parametrize("name", ["bad.xlsx", "bad.parquet", "bad.jsonl", "bad.pdf"])
def test_a_file_that_is_not_what_its_name_says_is_refused(tmp_path, name):
    (tmp_path / name).write_text(HEADER)
    with pytest.raises(UserError, match=name):
        read(tmp_path / name)


def test_an_error_cell_matters_only_in_a_column_that_is_read(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["mean", "#DIV/0!"])
    sheet = book.create_sheet()
    sheet.append(["query", "product_id", "title", "grade", "notes"])
    sheet.append(["red sofa", "1", "Red Sofa", 4, "#N/A"])
    book.save(path := tmp_path / "a.xlsx")
    assert read(path)[1]["grade"].tolist() == [4]
    sheet.append(["red sofa", "2", "#N/A", 4])
    book.save(path)
    with pytest.raises(UserError, match=r"Row 3 .* has an error.*'title'"):
        read(path)


@pytest.mark.parametrize(
    ("name", "text", "import_id"),
    [
        ("a.csv", HEADER + "sofa,1,Sofa,Good\n", "23baf07de5e169c9"),
        ("a.csv", "query,docid,rating\nsofa,1,0\nsofa,2,4\n", "f477d0d88929d661"),
        ("a.json", json.dumps([task(1, "Bad", "2026-01-07T00:00:00Z")]), "b765f8987541486b"),
        (
            "a.json",
            json.dumps({"judgmentRatings": [{"query": "a", "ratings": [{"docId": 1, "rating": "Bad"}]}]}),
            "48f7018de6237493",
        ),
    ],
)
def test_a_file_keeps_the_id_that_version_0_2_gave_it(tmp_path, name, text, import_id):
    (tmp_path / name).write_text(text)
    assert read(tmp_path / name)[0] == import_id


@pytest.mark.parametrize("encoding", ["shift_jis", "utf-8-sig"])
def test_a_named_encoding_is_used(tmp_path, encoding):
    (tmp_path / "labels.csv").write_text(HEADER + "\u673a,1,x,4\n", encoding=encoding)
    assert read(tmp_path / "labels.csv", encoding)[1]["query"].tolist() == ["\u673a"]


@pytest.mark.parametrize(
    ("dates", "month"),
    [(("2026-11-02", "2026-11-03 10:00"), 11), (("02.11.2026", "13.11.2026"), 11), (("2 Nov 2026", "3 Nov 2026"), 11),
     (("2/11/2026", "2/13/2026"), 2), (("2/11/2026", "3/11/2026"), None), (("46328", "46329"), None)],
)  # fmt: skip
def test_a_date_is_read_in_any_spelling_that_leaves_no_doubt(tmp_path, dates, month):
    (tmp_path / "labels.csv").write_text("day," + HEADER + "".join(f"{day},a,1,x,4\n" for day in dates))
    labels = {"columns": {"labelled_at": "day"}}
    if month:
        assert read(tmp_path / "labels.csv", labels=labels)[1]["labelled_at"].dt.month.tolist() == [month] * 2
    else:
        with pytest.raises(UserError, match="2026-12-01"):
            read(tmp_path / "labels.csv", labels=labels)


def test_the_home_depot_file_reads_whole(pytestconfig):
    from relcascade.config.settings import load_settings

    settings = load_settings(pytestconfig.rootpath / "examples/homedepot/relcascade.toml")
    path = public_data("homedepot/labels.csv")
    _, ratings = read_ratings(RatingFile(path), settings, datetime.now(UTC))
    expected = pd.read_csv(path, encoding="latin-1")
    assert [text["title"] for text in ratings["text"]] == expected["product_title"].str.strip().tolist()
    assert sorted(set(ratings["grade"])) == [0, 1, 2, 3, 4]


def test_a_zip_file_that_is_no_workbook_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w") as archive:
        archive.writestr("content.xml", "")
    with pytest.raises(UserError, match=r"can't be read as a \.xlsx file"):
        read(tmp_path / "a.xlsx")
