"""Quepid's books, what Quepid and OpenSearch accept, and who made a file's ratings."""

import json

import pandas as pd
import pytest

from relcascade.errors import UserError
from relcascade.formats import opensearch, quepid
from tests.judgments.files import SCALES, cells, labels, read
from tests.kit import make_settings

NAMES = SCALES["default"].names
ANN = {"user_email": "ann@example.com"}


def book(*judgements, fields='{"title": "Red Pan"}', **head):
    pair = {"query_text": "pan", "doc_id": "007", "position": 1, "document_fields": fields, "judgements": judgements}
    return json.dumps({"name": "Pans", **head, "query_doc_pairs": [pair]})


def workbench_list(kind, product):
    ratings = [{"docId": product, "rating": "1.0"}]
    return {"type": kind, "judgmentRatings": [{"query": "pan", "ratings": ratings}]}


def test_a_book_gives_only_the_ratings_that_people_made(tmp_path, caplog):
    text = book(
        ANN | {"rating": 3.0, "unrateable": False, "judge_later": False},
        {"rating": 2.0, "user_email": None},
        {"rating": 0.0, "unrateable": True, "user_email": "bob@example.com"},
        {"rating": None, "judge_later": True, "user_email": "cy@example.com"},
        {"rating": 1.0, "judge_name": "Judy", "explanation": "A pan."},
        scale=[0, 1, 2, 3, 4],
    )
    ratings = read(tmp_path / "book.json", text, layout="quepid", reviewed=True)
    assert cells(ratings) == [["pan", "007", 3, "ann@example.com"], ["pan", "007", 2, None]]
    assert "Left out 1 of the ratings" in " ".join(caplog.messages)
    assert "the AI judge 'Judy'" in " ".join(caplog.messages)


@pytest.mark.parametrize(
    ("head", "grade"),
    [
        ({}, None),
        ({"scale": [0, 1, 2, 3], "scale_with_labels": {"0": "Poor", "1": "Fair", "2": "Good", "3": "Perfect"}}, None),
        ({"scale": [0, 1, 2, 3, 4], "scale_with_labels": {"0": "Excellent"}}, None),
        ({"scale": [0, 1, 2, 3, 4], "scale_with_labels": None}, 3),
        ({"scorer": {"scale": [0, 1, 2, 3, 4]}}, 3),
        ({"scale": [1, 2, 3, 4, 5], "scale_with_labels": dict(enumerate(NAMES, 1))}, 2),
    ],
)
def test_a_books_own_scale_decides_how_it_is_read(tmp_path, head, grade):
    (path := tmp_path / "book.json").write_text(book(ANN | {"rating": 3.0}, **head))
    if grade is None:
        with pytest.raises(UserError, match="--grade 3=NAME"):
            read(path)
    else:
        assert read(path)["grade"].tolist() == [grade]
    assert read(path, grades={"3": "Excellent"})["grade"].tolist() == [4]


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ('{"Title": ["Red Pan"], "brand": "Acme", "thumb": "a.png"}', {"title": "Red Pan", "brand": "Acme"}),
        ({"title": "Red Pan", "brand": None}, {"title": "Red Pan", "brand": ""}),
        ('{"title": "Red Pan"}', {}),
        ('{"title": " ", "brand": "Acme"}', {}),
        (None, {}),
    ],
)
def test_a_books_product_text_is_used_if_it_fills_the_template(tmp_path, fields, text):
    settings = make_settings(tmp_path, template={"product": "{title} by {brand}"})
    ratings = read(tmp_path / "book.json", book(ANN | {"rating": 3}, fields=fields), settings, same_scale=True)
    assert ratings["text"].tolist() == [text]


def test_a_written_book_has_what_quepids_importer_reads(tmp_path):
    quepid.write_book(iter(labels([3], '30", oak')), path := tmp_path / "oak.json", SCALES["named 1 to 4"].names)
    judgement = {"rating": 4, "unrateable": False, "judge_later": False, "explanation": "Model-labelled by relcascade"}
    pair = {"query_text": '30", oak', "doc_id": "00", "position": 1, "document_fields": '{"title": "Sofa 0"}'}
    assert json.loads(path.read_text()) == {
        "name": "oak",
        "scale": [1, 2, 3, 4],
        "scale_with_labels": {"1": "1", "2": "2", "3": "3", "4": "4"},
        "query_doc_pairs": [pair | {"judgements": [judgement]}],
    }


def test_a_case_leaves_out_what_would_fail_its_import_and_says_so(tmp_path, caplog):
    rows = labels([1, 2], '30", oak') + labels([3], "desk,\noak") + labels([4], '30" desk')
    quepid.write_case(iter(rows), path := tmp_path / "case.csv")
    assert pd.read_csv(path)["query"].tolist() == ["desk, oak", '30" desk']
    assert "Left out 2 of the labels" in " ".join(caplog.messages)
    assert '30", oak' in " ".join(caplog.messages)


def test_a_long_judgment_list_is_split_and_loses_nothing(tmp_path, caplog):
    rows = labels([1] * 6000, "a") + labels([2] * 6000, "b") + labels([3] * 10_001, "c")
    opensearch.write_judgments(iter(rows), tmp_path / "a.json")
    parts = [opensearch.read_ratings(json.loads(path.read_text())) for path in sorted(tmp_path.iterdir())]
    assert [len(part) for part in parts] == [6000, 6000, 9999, 2]
    back = pd.concat(parts)[["query", "product_id"]].to_numpy().tolist()
    assert back == [[row["query"], row["product_id"]] for row in rows]
    assert "4 files" in " ".join(caplog.messages)
    assert "a.part4.json" in " ".join(caplog.messages)


@pytest.mark.parametrize(
    ("text", "maker"),
    [
        (json.dumps(workbench_list("LLM_JUDGMENT", "1")), "an LLM"),
        (json.dumps(workbench_list("UBI_JUDGMENT", "1")), "clicks"),
        (book({"rating": 1.0}, support_implicit_judgements=True), "clicks"),
    ],
)
def test_no_option_lets_an_llm_or_clicks_pass_for_people(tmp_path, text, maker):
    with pytest.raises(UserError, match=f"come from {maker}, not from people"):
        read(tmp_path / "a.json", text, grades={"1": "Good"}, reviewed=True)


def test_of_several_lists_only_the_imported_one_is_read(tmp_path):
    hits = [{"_source": workbench_list(*each)} for each in (("LLM_JUDGMENT", "1"), ("IMPORT_JUDGMENT", "2"))]
    ratings = read(tmp_path / "a.json", json.dumps({"hits": {"hits": hits}}), grades={"1": "Good"})
    assert cells(ratings) == [["pan", "2", 3, None]]


def test_our_models_grades_pass_for_peoples_only_when_reviewed(tmp_path):
    opensearch.write_judgments(iter(labels([0, 4])), tmp_path / "list.json")
    for name in ("book.json", "book.csv"):
        quepid.write_book(iter(labels([0, 4])), tmp_path / name, NAMES)
    rows = pd.DataFrame(labels([0, 4])).assign(title="Sofa")
    rows.assign(soft_grade=2.0).to_parquet(tmp_path / "train.parquet")
    rows.assign(confidence=0.9, decided_by="encoder", input_grade=1).to_csv(tmp_path / "graded.csv")
    for path in tmp_path.iterdir():
        layout = "quepid" if path.stem == "book" else None
        with pytest.raises(UserError, match=r"relcascade's model, not from people.*--reviewed"):
            read(path, layout=layout)
        assert read(path, layout=layout, reviewed=True)["grade"].tolist() == [0, 4]
    assert read(tmp_path / "graded.csv", columns={"grade": "input_grade"})["grade"].tolist() == [1, 1]


def test_half_an_emoji_in_a_book_is_replaced(tmp_path):
    pair = {"query_text": "pan \ud83d", "doc_id": "1", "document_fields": json.dumps({"title": "Pan \ud83d"})}
    book = json.dumps({"query_doc_pairs": [pair | {"judgements": [{"rating": 3}]}]})
    ratings = read(tmp_path / "book.json", book, same_scale=True)
    assert (ratings["query"].tolist(), ratings["text"].tolist()) == (["pan \ufffd"], [{"title": "Pan \ufffd"}])


def test_model_grades_are_recognized_in_the_encoding_of_the_settings(tmp_path):
    row = {"query": "\u673a\u3001", "product_id": 1, "title": "x", "grade": 4, "confidence": 1, "decided_by": "a"}
    pd.DataFrame([row]).to_csv(tmp_path / "a.csv", encoding="shift_jis", index=False)
    with pytest.raises(UserError, match="not from people"):
        read(tmp_path / "a.csv", settings=make_settings(tmp_path, labels={"encoding": "shift_jis"}))
