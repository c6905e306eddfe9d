import json

from relcascade.config.data import Split
from relcascade.judgments.summary import describe_import, expectations
from tests.judgments.files import SCALES, read, task


def test_the_summary_counts_by_name_shows_a_conflict_and_ends_with_the_next_step(tmp_path):
    scale = SCALES["named 1 to 4"]
    text = "query,product_id,title,grade\nDairy,1,Milk,4\ndairy,1,Milk,1\ndairy,2,Egg,4\ndairy,2,Egg,4\n"
    counts, conflicts, ending = describe_import(
        read(tmp_path / "a.csv", text, scale=scale), scale, "abc", is_new=True
    ).split("\n\n")
    assert [line.split() for line in counts.splitlines()[2:]] == [["1", "1"], ["2", "0"], ["3", "0"], ["4", "3"]]
    assert conflicts.startswith("1 pair has conflicting grades.")
    assert "product '1' for the query 'Dairy' is graded 4 in row 2 and 1 in row 3" in conflicts
    assert ending.splitlines() == [
        "Imported 4 ratings of 1 query for training. The import's id is abc.",
        "Next, run `relcascade train`.",
    ]


def test_conflicts_in_qrels_and_a_raters_repeats_are_counted(tmp_path):
    (tmp_path / "a.qrels.topics").write_text("q1\tred sofa\n")
    qrels = read(tmp_path / "a.qrels", "q1 0 01 4\nq1 0 01 0\nq1 0 02 3\nq1 0 02 3\n")
    summary = describe_import(qrels, SCALES["default"], "abc", is_new=True)
    assert "1 pair has conflicting grades" in summary
    assert "Excellent in row 1 and Embarrassing in row 2" in summary
    tasks = read(tmp_path / "a.json", json.dumps([task(1, "Bad"), task(1, "Bad")]))
    summary = describe_import(tasks, SCALES["default"], "abc", is_new=False)
    assert "1 rating repeats a pair" in summary
    assert "Nothing changed" in summary
    assert "conflicting" not in summary


def test_an_import_says_what_this_many_labels_can_deliver():
    assert all("too few: a release needs" in expectations(*size, Split()) for size in ((299, 100), (5000, 6)))
    few, many = expectations(400, 80, Split()), expectations(40_000, 8000, Split())
    assert "about as good as" in few
    assert "within about 10 percentage points" in few
    assert "routing.margin" in few
    assert "better than" in many
    assert "about 1 percentage point\n" in many
    assert "margin" not in many
