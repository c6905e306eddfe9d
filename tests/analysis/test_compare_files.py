"""Judging rankers before launch, from files and DataFrames, with tiny real models."""

import json
import os
import re
import subprocess
import sys

import ir_measures
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import relcascade
from relcascade import UserError
from relcascade.cli.main import app
from relcascade.formats import ranked
from relcascade.models.scorer import Scorer
from tests.judgments.files import read as read_ratings
from tests.kit import WORDS, add_release, make_settings
from tests.manual import ROOT, blocks

PRODUCTS = pd.DataFrame(
    {"product_id": [f"0{n}" for n in range(10)], "title": [f"a {WORDS[n % 5]} {WORDS[20 + n]}" for n in range(10)]}
)
QUERIES = [f"{first} {second}" for first in WORDS[20:25] for second in WORDS[6:15]]


@pytest.fixture(scope="module")
def cascade(models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compare")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RELCASCADE_CACHE", str(folder / "cache"))
        patch.setenv("RELCASCADE_CONFIG", str(folder / "relcascade.toml"))
        (folder / "relcascade.toml").write_text(
            "sources = {results.table = 'a', products.table = 'b'}\nmetrics.k = [3]\n"
            "stages = [{name = 'a', model = 'b'}]"
        )
        add_release(make_settings(folder), models)
        yield relcascade.Cascade.load()


@pytest.fixture(scope="module")
def lists(cascade):
    """The old ranker shows five products from the best down, and the new one shows five others at random."""
    rng, sides = np.random.default_rng(0), []
    for _ in range(2):
        rows = pd.concat(PRODUCTS.sample(5, random_state=rng).assign(query=query) for query in QUERIES)
        sides.append(cascade.label(rows.reset_index(drop=True)))
    sides[0] = sides[0].sort_values(["query", "grade"], ascending=False)
    columns = ["query", "position", "product_id", "title"]
    return [rows.assign(position=rows.groupby("query").cumcount() + 1)[columns] for rows in sides]


def figures(*tables, **options):
    return relcascade.compare(*tables, losses=0, **options).figures | {
        "sides": None,
        "winner": None,
        "model_winner": None,
    }


def write(rows, path):
    match path.suffix:
        case ".csv":
            path.write_text("My results\n\n" + rows[::-1].to_csv(index=False, sep=";"), encoding="utf-16")
        case ".xlsx":
            rows.rename(columns=str.upper).to_excel(path, index=False)
        case ".jsonl":
            rows.assign(position=rows["position"] * 10 - 10).to_json(path, orient="records", lines=True)
        case ".parquet":
            rows.to_parquet(path)
        case _:
            lines = (f"{QUERIES.index(q)} Q0 {product} 0 {1 / n} tag\n" for q, n, product, _ in rows.to_numpy())
            path.write_text("".join(lines))
            path.with_name(f"{path.name}.topics").write_text("".join(f"{n}\t{q}\n" for n, q in enumerate(QUERIES)))
    return path


def test_the_figures_equal_those_of_ir_measures_on_the_same_grades(cascade, lists):
    labels = cascade.label(pd.concat(lists))
    qrels = [ir_measures.Qrel(row.query, row.product_id, row.grade) for row in labels.itertuples()]
    ndcg, mrr = ir_measures.nDCG(gains={n: 2**n - 1 for n in range(5)}) @ 3, ir_measures.RR(rel=3) @ 3
    comparison = relcascade.compare(*lists)
    found = comparison.figures
    for side, rows in zip(("first", "second"), lists, strict=True):
        run = [ir_measures.ScoredDoc(row.query, row.product_id, -row.position) for row in rows.itertuples()]
        theirs = ir_measures.calc_aggregate([ndcg, mrr], qrels, run)
        assert (found[side], found["mrr"][side]) == pytest.approx((theirs[ndcg], theirs[mrr]))
        assert comparison.queries[side].mean() == pytest.approx(theirs[ndcg])
    assert (found["winner"], comparison.is_worse, relcascade.compare(*lists[::-1]).is_worse) == ("old", True, False)
    tops = [rows[rows["position"] <= 3] for rows in lists]
    shared = len(tops[0].merge(tops[1], on=["query", "product_id"])) / len(tops[0])
    assert found["overlap"]["shared_products"] == pytest.approx(shared)


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".jsonl", ".parquet", ".run", ".txt"])
def test_each_kind_of_file_gives_the_figures_of_the_dataframe(lists, tmp_path, suffix):
    paths = [write(rows, tmp_path / f"{n}{suffix}") for n, rows in enumerate(lists)]
    assert figures(*paths, products=PRODUCTS) == figures(*lists)


def test_titles_come_from_the_other_side_or_the_products_and_columns_may_have_other_names(lists):
    theirs = {"product_id": "sku", "position": "rank"}
    old, new = (rows.rename(columns=theirs) for rows in lists)
    assert figures(old, new.drop(columns="title"), columns=theirs) == figures(*lists)
    untitled = old.drop(columns="title"), new.assign(title=None)
    assert figures(*untitled, products=PRODUCTS, columns=theirs) == figures(*lists)


def test_a_query_that_one_side_lacks_is_an_empty_list_there(lists):
    old, new = lists[0], lists[0][lists[0]["query"] != QUERIES[0]]
    comparison = relcascade.compare(old, new)
    found = comparison.figures
    assert (found["difference"]["queries"], found["losses"], found["only_first"]["queries"]) == (45, 1, 1)
    assert found["zero_result_rate"] == {"first": 0, "second": pytest.approx(1 / 45)}
    assert "new (found nothing in 100% of searches)" in str(comparison)
    assert relcascade.compare(old, old[:0]).figures["second"] == 0


def test_a_query_set_gives_the_traffic_and_the_queries_that_found_nothing(lists):
    asked = pd.DataFrame({"query": [*QUERIES, "unknown"], "impressions": [1000] + [1] * 45})
    comparison = relcascade.compare(*lists, queries=asked)
    rows = comparison.queries.merge(asked).dropna(subset="second")
    assert comparison.figures["weighted_ndcg"]["second"] == pytest.approx(
        np.average(rows["second"], weights=rows["impressions"])
    )
    assert comparison.figures["zero_result_rate"]["first"] == pytest.approx(1 / 46)
    logged = relcascade.compare(lists[0].assign(impressions=7), lists[1], queries=asked)
    assert logged.figures["weighted_ndcg"] == pytest.approx(comparison.figures["weighted_ndcg"])


def test_a_loss_shows_the_places_where_the_lists_differ(lists):
    old, new = lists[0], lists[0].assign(position=lists[0]["position"].replace({2: 5, 5: 2}))
    (loss,) = relcascade.compare(old, new, k=5, losses=1).figures["worst_losses"]
    shown = [[(result["position"], result["product_id"]) for result in side] for side in loss["results"]]
    second, fifth = old.loc[old["query"] == loss["query"], "product_id"].iloc[[1, 4]]
    assert shown == [[(2, second), (5, fifth)], [(2, fifth), (5, second)]]


def test_each_pair_is_scored_once_and_remembered(cascade, lists, monkeypatch, tmp_path, caplog):
    expected, seen, score = figures(*lists), [], Scorer.score

    def spy(self, queries, products, *rest):
        seen.extend((id(self), *pair) for pair in zip(queries, products, strict=True))
        return score(self, queries, products, *rest)

    monkeypatch.setattr(Scorer, "score", spy)
    monkeypatch.setenv("RELCASCADE_CACHE", str(tmp_path))
    assert figures(*lists)["difference"] == expected["difference"]
    assert len(seen) == len(set(seen)) >= len(pd.concat(lists).groupby(["query", "title"]))
    seen.clear()
    figures(*lists[::-1])
    assert seen == []
    for file in tmp_path.glob("scores/*"):
        file.write_text("damaged" * 100)
    assert figures(*lists)["difference"] == expected["difference"]
    assert "Scores are not remembered" in caplog.text


def test_rows_without_a_grade_are_counted_with_their_reason(lists, caplog):
    odd = [("", 1, "01", "red"), (QUERIES[0], 0, "new", ""), (QUERIES[1], 0, "", ""), (QUERIES[2], 0, "bad", "poison")]
    new = pd.concat([lists[1], pd.DataFrame(odd, columns=lists[1].columns)], ignore_index=True)
    assert figures(lists[0], new)["judged_share"] == {"first": 1, "second": pytest.approx(1 - 3 / (3 * 45))}
    for reason in (
        "blank_query: 1 row(s) of new, such as row 225",
        "blank_title: 1",
        "blank_product_id: 1",
        "unscorable: 1",
    ):
        assert reason in caplog.text


def test_results_below_the_depth_get_no_grade(lists):
    tops = [rows[rows["position"] <= 3] for rows in lists]
    assert figures(*lists, depth=3)["first"] == figures(*tops)["first"] != figures(*lists)["first"]


def test_bad_input_is_refused_with_its_cause(lists, tmp_path, monkeypatch):
    old, new = lists
    for message, (wrong, options) in {
        "new has no column 'position'. It has: query": (new.drop(columns="position"), {}),
        "Row 0 of new has the position '1,000'": (new.assign(position="1,000"), {}),
        "the impressions '1.200'": (new.assign(impressions="1.200"), {}),
        "Most products of new have no title": (new.assign(product_id="x", title=""), {}),
        "mixes the rankers": (new.assign(ranker=new["position"]), {}),
        "Only some of the tables have locales": (new.assign(locale="de"), {}),
        "several titles": (new, {"products": pd.concat([PRODUCTS, PRODUCTS.assign(title="other")])}),
        "no column 'rank' to rename": (new, {"columns": {"rank": "position"}}),
        "depth must be at least k": (new, {"depth": 2}),
        "Give a k from 1": (new, {"k": 0}),
        "is not a .csv": (write(new, tmp_path / "new.parquet").rename(tmp_path / "new.xls"), {}),
        "There is no file": (tmp_path / "missing.csv", {}),
    }.items():
        with pytest.raises(UserError, match=re.escape(message)):
            relcascade.compare(old, wrong, **options)
    with pytest.raises(UserError, match="no results in old or new"):
        relcascade.compare(old[:0], new[:0])
    monkeypatch.setattr(ranked, "MAX_ROWS", 100)
    with pytest.raises(UserError, match="over 100 rows"):
        relcascade.compare(old, new)


@pytest.mark.parametrize("name", ["settle.csv", "settle.json"])
def test_the_command_writes_a_sheet_and_reads_it_back(lists, tmp_path, name):
    files, sheet = [str(write(rows, tmp_path / f"{n}.csv")) for n, rows in enumerate(lists)], tmp_path / name
    done = CliRunner().invoke(app, ["compare", *files, "--sheet", str(sheet)])
    assert (done.exit_code, f"--audit {sheet}" in done.stderr) == (0, True)
    if name == "settle.csv":
        pd.read_csv(sheet).assign(grade="Good").to_excel(sheet := tmp_path / "settled.xlsx")
    else:
        vote = {"annotations": [{"result": [{"value": {"choices": ["Good"]}}]}]}
        sheet.write_text(json.dumps([task | vote for task in json.loads(sheet.read_text())]))
    done = CliRunner().invoke(app, ["compare", *files[::-1], "--audit", str(sheet), "--json"])
    found = json.loads(done.stdout)
    assert (found["model_winner"], found["winner"], found["corrected_difference"]["mean"]) == (files[0], None, 0)
    with pytest.raises(UserError, match="drawn to settle a comparison"):
        read_ratings(sheet)


def test_equal_files_pass_the_gate_and_need_no_sheet(lists, tmp_path):
    file = str(write(lists[0], tmp_path / "a.csv"))
    done = CliRunner().invoke(app, ["compare", file, file, "--fail-if-worse", "--sheet", str(tmp_path / "settle.csv")])
    assert (done.exit_code, (tmp_path / "settle.csv").exists()) == (0, False)
    assert "nothing to settle" in done.stderr


def test_with_scored_pairs_the_gate_loads_neither_torch_nor_spark(lists, tmp_path):
    files = [write(rows, tmp_path / f"{n}.parquet") for n, rows in enumerate(lists)]
    script = "from relcascade.cli.main import main; main()"
    command = [sys.executable, "-X", "importtime", "-c", script, "compare", *files, "--fail-if-worse", "--json"]
    done = subprocess.run(command, env=os.environ | {"JAVA_HOME": str(tmp_path)}, capture_output=True, text=True)
    assert (done.returncode, json.loads(done.stdout)["winner"]) == (1, str(files[0]))
    imported = set(re.findall(r"\| +(\w+)$", done.stderr, re.MULTILINE))
    assert imported & {"pandas", "torch", "pyspark", "sklearn", "pyiceberg"} == {"pandas"}


def test_the_python_of_the_manual_runs(lists, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for rows, name in zip(lists, ("old.csv", "new.csv"), strict=True):
        rows.to_csv(name, index=False)
    exec("\n".join(blocks(ROOT / "docs/how-to/grade-a-file.md", "python")), names := {})
    np.testing.assert_allclose(np.stack(names["labels"]["probabilities"]).sum(axis=1), 1, atol=1e-6)
    by_ranker = names["metrics"].groupby("ranker")["ndcg"].mean()
    assert names["comparison"].figures["difference"]["mean"] == pytest.approx(by_ranker["new"] - by_ranker["old"])
