"""A grade means one thing, whichever way it leaves and comes back."""

import json
from itertools import combinations

import pandas as pd
import pytest

from relcascade.errors import UserError
from relcascade.formats import opensearch, quepid, trec
from relcascade.formats.writing import save
from relcascade.judgments.sheets import RatingPurpose, write_sheet
from tests.judgments.files import SCALES, labels, read, task

each_scale = pytest.mark.parametrize("scale", SCALES.values(), ids=list(SCALES))
WRITERS = {
    "a.qrels": (trec.write_qrels, None),
    "case.csv": (quepid.write_case, None),
    "book.csv": (lambda rows, path: quepid.write_book(rows, path, ()), "quepid"),
    "list.json": (opensearch.write_judgments, None),
}


def case(*ratings):
    return "query,docid,rating\n" + "".join(f"red pan,{n},{rating}\n" for n, rating in enumerate(ratings))


def judgments(*ratings):
    rated = [{"docId": str(n), "rating": rating} for n, rating in enumerate(ratings)]
    return {"type": "IMPORT_JUDGMENT", "judgmentRatings": [{"query": "red pan", "ratings": rated}]}


def model_labelled(scale):
    """As `label` gives it, with a row that could not be graded."""
    rows = [("sofa", n, "Sofa", n, name, 0.9, "encoder") for n, name in enumerate(scale.names)]
    columns = ["query", "product_id", "title", "grade", "grade_name", "confidence", "decided_by"]
    return pd.DataFrame([*rows, ("sofa", 9, "", None, None, None, "rejected:blank_title")], columns=columns)


@each_scale
def test_a_name_copied_from_a_sheet_is_stored_as_the_same_grade(tmp_path, scale):
    rows = [row | {"published_grade": scale.names[row.pop("grade")]} for row in labels(range(scale.size))]
    write_sheet(iter(rows), RatingPurpose("override"), scale, path := tmp_path / "review.csv")
    sheet = pd.read_csv(path, dtype=str, keep_default_na=False)
    sheet.assign(grade=sheet["published_grade"]).to_csv(path, index=False)
    tasks = json.dumps([task(1, name, product=n) for n, name in enumerate(scale.names)])
    for ratings in (read(path, scale=scale), read(tmp_path / "tasks.json", tasks, scale=scale)):
        assert ratings["grade"].tolist() == [*map(scale.grade, ratings["rating"])] == [*range(scale.size)]


@each_scale
@pytest.mark.parametrize("name", WRITERS)
def test_an_export_of_numbers_comes_back_as_the_same_grades_or_asks(tmp_path, scale, name):
    write, layout = WRITERS[name]
    path, options = tmp_path / name, {"scale": scale, "layout": layout, "reviewed": True}
    for grades in [*combinations(range(scale.size), 2), tuple(range(scale.size))]:
        write(iter(labels(grades)), path)
        try:
            back = read(path, **options)
        except UserError as error:
            assert f"--grade {grades[0]}=NAME" in str(error)  # noqa: PT017
            back = read(path, grades={str(n): name for n, name in enumerate(scale.names)}, **options)
        assert tuple(back["grade"]) == grades


@each_scale
def test_a_book_and_the_output_of_label_carry_their_names_and_need_no_mapping(tmp_path, scale):
    quepid.write_book(iter(labels([1, 2])), tmp_path / "book.json", scale.names)
    assert read(tmp_path / "book.json", scale=scale, reviewed=True)["grade"].tolist() == [1, 2]
    for name in ("graded.csv", "graded.jsonl", "graded.parquet"):
        save(model_labelled(scale), tmp_path / name)
        assert read(tmp_path / name, scale=scale, reviewed=True)["grade"].tolist() == [*range(scale.size)]


def test_a_correction_to_only_one_of_number_and_name_is_not_guessed(tmp_path):
    save(model_labelled(SCALES["default"]).replace("Bad", "Good"), path := tmp_path / "graded.csv")
    with pytest.raises(UserError, match=r"Row 3 .* differ.*--column grade=grade_name"):
        read(path, reviewed=True)
    assert read(path, reviewed=True, columns={"grade": "grade_name"})["grade"].tolist() == [0, 3, 2, 3, 4]


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("a.csv", case(3, 2, 0), {"layout": "quepid"}),
        ("a.csv", case(3, 2, 0), {}),
        ("a.csv", case(3, 2, 0), {"columns": {"product_id": "docid", "grade": "rating", "title": ""}}),
        ("a.csv", case(0, 4, 10), {}),
        ("a.qrels", "9 0 a 1\n9 0 b 0\n", {}),
        ("a.json", json.dumps(judgments("1.0", "0.0")), {}),
        ("a.json", json.dumps({"hits": {"hits": [{"_source": judgments("0", top)} for top in ("4", "1")]}}), {}),
    ],
)
def test_another_tools_scale_is_not_taken_for_ours(tmp_path, name, text, options):
    (tmp_path / "a.qrels.topics").write_text("9\tred pan\n")
    with pytest.raises(UserError, match=r"another scale.*--grade 0=NAME --grade \d=NAME.*Embarrassing, Bad"):
        read(tmp_path / name, text, **options)


@pytest.mark.parametrize(
    ("scale", "ratings", "options", "grades"),
    [
        ("default", (4, 2, 0), {}, [4, 2, 0]),
        ("default", ("good", "Bad"), {}, [3, 1]),
        ("default", (3, 2), {"same_scale": True}, [3, 2]),
        ("default", ("3.0", 0), {"grades": {"3": "excellent", "0": "0"}}, [4, 0]),
        ("named 1 to 4", (4, 1), {}, [3, 0]),
        ("cut points", (1, 2.33, 3), {}, [0, 2, 4]),
    ],
)
def test_a_scale_that_is_plainly_ours_or_explained_is_read(tmp_path, scale, ratings, options, grades):
    assert read(tmp_path / "a.csv", case(*ratings), scale=SCALES[scale], **options)["grade"].tolist() == grades


def test_a_mapping_to_no_grade_is_named(tmp_path):
    with pytest.raises(UserError, match="'Perfect', which is not a grade"):
        read(tmp_path / "a.csv", case(3), grades={"3": "Perfect"})
