"""Other tools' files. The samples follow Quepid's export controllers and OpenSearch's and Label Studio's manuals."""

import json
from datetime import date
from xml.etree import ElementTree

import pandas as pd
import pytest

from relcascade.config.settings import load_settings
from relcascade.errors import UserError
from relcascade.formats.reading import read_columns
from relcascade.formats.writing import save
from relcascade.judgments.sheets import RatingPurpose, write_sheet
from relcascade.scale import Scale
from tests.judgments.files import cells, read
from tests.kit import make_settings, public_data

DAY = date(2026, 1, 1)
JUDGMENTS = {"judgmentRatings": [{"query": "=sofa", "ratings": [{"docId": "007", "rating": "3.000"}]}]}


@pytest.mark.parametrize(
    ("name", "text", "layout", "rater"),
    [
        ("case.csv", "query,docid,rating\nunrated,,\n =sofa,007,3.0\n =sofa,008,", "quepid", None),
        ("book.csv", "query,docid,Anonymous,Judge 1\n =sofa,007,,3.0\n", "quepid", "Judge 1"),
        ("body.json", json.dumps(JUDGMENTS), None, None),
        ("response.json", json.dumps({"hits": {"hits": [{"_source": JUDGMENTS}]}}), None, None),
        ("a.qrels", "\r\n9  0\t007 3\r\n", None, None),
    ],
)
def test_each_layout_gives_the_same_rating(tmp_path, name, text, layout, rater):
    (tmp_path / "a.qrels.topics").write_text("9\t=sofa\n")
    assert cells(read(tmp_path / name, text, layout=layout, same_scale=True)) == [["=sofa", "007", 3, rater]]


@pytest.mark.parametrize(
    ("name", "text", "options", "message"),
    [
        ("a.qrels", "9 0 007 3\n", {}, r"by id.*a\.qrels\.topics"),
        ("a.qrels", "9 0 007 3\n9 0 008\n", {}, "Line 2 .* has 3 fields"),
        ("a.json", '{"query": "sofa"}', {}, "not a Quepid book, an OpenSearch"),
        ("a.csv", "query,docid,rating\na,1,3\nb,1,2.5\n", {"same_scale": True}, r"off the \[scale\].*row 3"),
        (
            "a.csv",
            "query,docid,rating\na,1,3\nb,1,0\n",
            {"layout": "quepid", "grades": {"3": "Excellent"}},
            "no --grade.*row 3",
        ),
        (
            "a.csv",
            "query,docid,rating\na,1,3\n",
            {"same_scale": True, "purpose": RatingPurpose("audit")},
            "goes with --from and --to",
        ),
        ("a.csv", "query,docid,rating\na,1,3\n", {"columns": {"product": "docid"}}, "Did you mean 'product_id'"),
        ("a.csv", "relcascade_key,title,grade,rater\npurpose=audit,x,1,\n", {}, "Row 2 .* no whole relcascade_key"),
        ("a.csv", "query,title,grade,product_id,published_grade\na,x,1,1,2\n", {}, "no column 'relcascade_key'"),
        ("a.csv", "query,product_id,title,grade\na,1,x,1\n", {"columns": {"query": ""}}, "needs the name of a column"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, name, text, options, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path / name, text, **options)


def test_a_locale_is_stored_in_the_spelling_of_the_log_and_the_catalogue(tmp_path):
    ratings = read(tmp_path / "a.csv", "query,product_id,title,grade\nsofa,1,x,4\n", locale="EN_us")
    assert ratings["locale"].tolist() == ["en-US"]


def test_an_id_with_two_texts_is_refused(tmp_path):
    (tmp_path / "a.qrels.topics").write_text("q1\tred sofa\nq1\tred sofa\nq1\tblue kettle\n")
    (queries := tmp_path / "queries.csv").write_text("id,query\nq1,red sofa\nq1,blue kettle\n")
    message = "id 'q1' two texts, 'red sofa' and 'blue kettle'"
    with pytest.raises(UserError, match=message):
        read(tmp_path / "a.qrels", "q1 0 1 4\n")
    with pytest.raises(UserError, match=message):
        read(tmp_path / "a.csv", "id,product_id,title,grade\nq1,1,x,4\n", columns={"query": "id"}, queries=queries)


def test_label_studio_tasks_carry_their_draw_and_their_interface(tmp_path):
    row = {"query": "a&b=c", "product_text": "<b>", "product_id": "007", "locale": "us", "inclusion_probability": 0.1}
    write_sheet(
        iter([row]),
        RatingPurpose("audit", DAY, DAY),
        Scale(names=('"No"', "Yes & so")),
        path := tmp_path / "tasks.json",
    )
    interface = ElementTree.parse(path.with_suffix(".xml"))
    assert [choice.get("value") for choice in interface.iter("Choice")] == ['"No"', "Yes & so"]
    (task,) = json.loads(path.read_text())
    assert {tag.get("value")[1:] for tag in (interface.find("Header"), interface.find("Text"))} <= set(task["data"])
    result = [{"from_name": "grade", "to_name": "title", "type": "choices", "value": {"choices": ["Good"]}}]
    ratings = read(path, json.dumps([task | {"annotations": [{"completed_by": 10, "result": result}]}, task]))
    assert cells(ratings) == [["a&b=c", "007", 3, "10"]]
    assert ratings[["purpose", "audit_to", "locale", "inclusion_probability"]].iloc[0].tolist() == [
        "audit",
        DAY,
        "us",
        0.1,
    ]


def test_text_like_a_formula_survives_the_round_trip(tmp_path):
    texts = ["=1+1", "'=1+1", "@home", "-5", "-5 degrees", "'tis"]
    save(pd.DataFrame({"query": texts}), tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text().splitlines()[1:4] == ["'=1+1", "''=1+1", "'@home"]
    assert read_columns(tmp_path / "a.csv", ["query"], "")["query"].tolist() == texts


def test_esci_and_wands_need_only_a_mapping(tmp_path, pytestconfig):
    esci = read(
        public_data("esci/esci_rows.jsonl"),
        settings=load_settings(pytestconfig.rootpath / "examples/esci/relcascade.toml"),
    )
    assert (len(esci), set(esci["grade"]), set(esci["locale"])) == (6117, {0, 1, 2, 3}, {"us", "es", "jp"})
    settings = make_settings(tmp_path, scale={"names": ["Irrelevant", "Partial", "Exact"]})
    columns, folder = {"query": "query_id", "grade": "label", "title": ""}, public_data("wands")
    wands = read(folder / "labels.parquet", settings=settings, columns=columns, queries=folder / "query.csv")
    assert (len(wands), wands["query"].iloc[0], set(wands["grade"])) == (233_448, "salon chair", {0, 1, 2})
