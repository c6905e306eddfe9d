"""Audits, reviews and reruns. These change the shared shop, so they come after the other files, and run in order."""

import json
import re

import duckdb
import numpy as np
import pandas as pd
import pytest

from relcascade.analysis.comparison.published import compare_published
from relcascade.analysis.explain.facts import Question, explain
from relcascade.analysis.explain.wording import describe_explanation
from relcascade.analysis.guardrail.advice import guardrail
from relcascade.daily.pipeline import run_day
from relcascade.errors import UserError
from relcascade.formats.sheets import KEY
from relcascade.judgments.agreement import rater_agreement
from relcascade.judgments.imports import undo_import
from relcascade.judgments.sampling import export_audit, export_review
from relcascade.judgments.sheets import RatingPurpose
from relcascade.tables import published
from relcascade.tables.history import HUMAN_LABELS
from relcascade.warehouse.period import Period
from relcascade.warehouse.run import Run, new_run_id
from relcascade.warehouse.store import TABLES
from tests.analysis.two_days import FIRST, QUERIES, RANKERS, SECOND, TITLES, write


def test_an_audit_comes_back_from_a_spreadsheet_and_corrects_its_own_day_only(shop, period, tmp_path):
    path = tmp_path / "audit.csv"
    export_audit(period.only(FIRST), 40, 0, path)
    sheet = pd.read_csv(path, dtype=str)
    assert (len(sheet), set(sheet["inclusion_probability"])) == (40 * len(TITLES), {"0.8"})
    assert sheet["grade"].isna().all()
    assert not sheet["query"].str.startswith("=").any()
    sheet = sheet.assign(grade=sheet["product_id"].str[1].astype(int) % 5, rater="first", product_id=1.0, query=123)
    second = sheet[: len(TITLES)].assign(rater="second", grade=4)
    pd.concat([sheet[:-1], sheet[-1:].assign(grade=None), second]).to_excel(path := tmp_path / "audit.xlsx")
    of_audit = ("audited", "audited_queries", "human_ndcg", "corrected_ndcg", "corrected_low", "corrected_high")
    before = shop.snapshot(FIRST, ignored=of_audit)
    assert shop.load(path)
    assert not shop.load(path)
    assert shop.snapshot(FIRST, ignored=of_audit) | {"training_data": []} == before | {"training_data": []}
    days = shop.table(published.DAILY_NDCG, slice="all", k=3, ranker="plain").set_index("day")
    assert days["audited_queries"].to_dict() == {FIRST: 39, SECOND: 0}
    assert days["corrected_low"][FIRST] < days["corrected_ndcg"][FIRST] < days["corrected_high"][FIRST]
    audited = set(shop.table(HUMAN_LABELS)["query"])
    assert set(shop.table(published.TRAINING_DATA)["query"]) == set(QUERIES) - audited
    period = Period.between(shop.warehouse, None, None)  # A period keeps the snapshots that it first read.
    found = compare_published(period, RANKERS, 3, 0).figures
    figures = shop.table(published.QUERY_NDCG, k=3, day=FIRST).set_index(["ranker", "query"])
    old, new = (figures.loc[ranker][["human_ndcg", "expected_ndcg"]] for ranker in RANKERS)
    gaps = new - old
    human, predicted = gaps.dropna().T.to_numpy()
    slope = max(np.polyfit(predicted, human, 1)[0], 0)
    by_regression = human.mean() + slope * (gaps["expected_ndcg"].mean() - predicted.mean())
    assert found["audit"] == {"queries": 39, "needed": 30, "days": str(FIRST)}
    assert found["corrected_difference"]["mean"] == pytest.approx(by_regression, abs=1e-5)
    (found,) = rater_agreement(period)
    assert (found["pairs_rated_twice"], found["between_raters"]) == (6, pytest.approx(1 / 6))
    groups = guardrail(period, "score", 0.9)["groups"]
    assert [group["corrected"] for group in groups if group["slice"] == "all"] == [True] * len(RANKERS)


def test_a_review_overrides_from_then_on_and_is_flagged_when_the_text_changes(shop, period, tmp_path):
    path = tmp_path / "review.json"
    export_review(period, 3, 1.0, path)
    tasks = json.loads(path.read_text())
    assert {len(task["data"]["query"]) for task in tasks} == {max(map(len, QUERIES[14:50]))}
    assert {task["data"]["published_grade"] for task in tasks} <= set(shop.settings.scale.names)
    for task in tasks:
        votes = [
            {"completed_by": n, "result": [{"value": {"choices": [name]}}]} for n, name in enumerate(["Bad", "Good"])
        ]
        task["annotations"] = [*votes, {"completed_by": 3, "was_cancelled": True, "result": []}]
    path.write_text(json.dumps(tasks))
    with pytest.raises(UserError, match="a review, whose pairs are not random"):
        shop.load(path, purpose=RatingPurpose("audit", FIRST, SECOND))
    shop.load(path)
    edited = tasks[0]["data"]["product_id"]
    write(shop, TITLES | {edited: f"new {TITLES[edited]}"})
    run_day(shop.warehouse, shop.live, FIRST)
    labels = shop.table(published.LABELS, day=FIRST, decided_by="people")
    assert sorted(labels["query"]) == sorted(task["data"]["query"] for task in tasks)
    assert set(zip(labels["grade"], labels["confidence"], strict=True)) == {(1, 1)}
    assert labels["text_changed"].tolist() == (labels["product_id"] == edited).tolist()
    stages = shop.table(published.ROUTING_ATTRIBUTION, day=FIRST).set_index("stage")["pairs_decided"]
    assert (stages["people"], stages.sum()) == (3, 50 * len(TITLES))
    assert len(set(shop.table(published.TRAINING_DATA, day=FIRST)["query"])) == 10
    assert KEY in tasks[0]["data"]
    question = Question(tasks[0]["data"]["query"], edited, FIRST)
    told = describe_explanation(explain(Period.between(shop.warehouse, None, FIRST), question))
    assert "Its grade is Bad, decided by an override by people." in told
    assert re.findall(r"gave it (\w+) as an override, on .* \(review.json\)", told) == ["Bad", "Good"]


def test_the_example_queries_of_the_docs_run(shop, next_release, pytestconfig):
    queries = re.findall(r"```sql\n(.*?)```", (pytestconfig.rootpath / "docs/queries.md").read_text(), re.DOTALL)
    shop.warehouse.spark.sql(f"USE {shop.warehouse.namespace}")
    assert len(queries) >= 10
    assert [sql for sql in queries if not shop.warehouse.spark.sql(sql).collect()] == []


def test_pyiceberg_and_duckdb_read_every_table_as_the_docs_show(shop, pytestconfig, monkeypatch):
    (example,) = re.findall(r"```python\n(.*?)```", (pytestconfig.rootpath / "docs/queries.md").read_text(), re.DOTALL)
    monkeypatch.chdir(shop.folder)
    exec(example, names := {})
    assert sum(count for *_, count in names["mix"]) == len(shop.table(published.LABELS, day=FIRST))
    for table in TABLES:
        count = shop.warehouse.read(table).count()
        theirs = names["catalog"].load_table(f"relcascade.{table.name}")
        assert [field.doc for field in theirs.schema().fields] == [column.description for column in table.columns]
        assert duckdb.from_arrow(theirs.scan().to_arrow()).count("*").fetchall() == [(count,)]


def test_undoing_an_audit_takes_its_correction_back_even_after_a_try_that_died(shop, monkeypatch):
    with pytest.raises(UserError, match=r"(?s)no import 'x'.*override  review.json.*audit  audit.xlsx"):
        undo_import(shop.warehouse, "x")
    with monkeypatch.context() as patch:
        patch.setattr(shop.warehouse, "replace_day", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            undo_import(shop.warehouse, "audit.xlsx")
    undo_import(shop.warehouse, "audit.xlsx")
    assert set(shop.table(published.DAILY_NDCG)["audited_queries"]) == {0}
    assert set(shop.table(HUMAN_LABELS)["purpose"]) == {"override"}


def test_an_audit_whose_day_cannot_be_refreshed_is_undone_all_the_same(shop, tmp_path, caplog):
    (path := tmp_path / "own.csv").write_text("query,product_id,title,grade\nsofa,1,Sofa,1\n")
    away = (shop.folder / "releases").rename(tmp_path / "away")
    try:
        with pytest.raises(UserError, match=shop.live.name):
            shop.load(path, purpose=RatingPurpose("audit", FIRST, FIRST))
        undo_import(shop.warehouse, "own.csv")
    finally:
        away.rename(shop.folder / "releases")
    assert f"relcascade backfill --from {FIRST} --to {FIRST}" in " ".join(caplog.messages)
    assert set(shop.table(HUMAN_LABELS)["purpose"]) == {"override"}


def test_a_day_that_a_dead_run_has_half_replaced_is_read_as_it_was(shop, period):
    before = sorted(period.read(published.LABELS).collect())
    rows = shop.warehouse.read_frozen(published.LABELS).limit(1).drop("day", "run_id", "release")
    shop.warehouse.replace_day(published.LABELS, Run(SECOND, new_run_id(), "other"), rows)
    assert shop.table(published.LABELS, day=SECOND)["release"].tolist() == ["other"]
    # A period keeps the snapshot that it first read, so only a new one meets the dead run's rows.
    assert sorted(Period.between(shop.warehouse, None, None).read(published.LABELS).collect()) == before
    assert Period.between(shop.warehouse, None, None).arrow(published.LABELS).num_rows == len(before)
