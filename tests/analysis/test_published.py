"""What teams do with two published days: ask, export, audit, correct. The tests share one shop, and run in order."""

import json
import re
import shutil
from datetime import date
from itertools import product

import duckdb
import ir_measures
import numpy as np
import pandas as pd
import pytest

import relcascade
from relcascade.analysis import export
from relcascade.analysis.comparison.published import compare_published
from relcascade.analysis.features import describe_features, judge_features
from relcascade.analysis.guardrail import describe_guardrail, guardrail
from relcascade.analysis.query_set import draw_queries
from relcascade.analysis.report.figures import write_report
from relcascade.config.data import Source
from relcascade.config.running import Metrics
from relcascade.daily.pipeline import run_day
from relcascade.errors import UserError
from relcascade.formats.sheets import KEY, read_sheet
from relcascade.judgments.agreement import rater_agreement
from relcascade.judgments.imports import undo_import
from relcascade.judgments.sampling import export_audit, export_review
from relcascade.judgments.sheets import RatingPurpose
from relcascade.sources.trec_run import read_trec_run
from relcascade.tables import published
from relcascade.tables.history import HUMAN_LABELS, QUALITY_CHECKS
from relcascade.warehouse.period import Period
from relcascade.warehouse.run import Run, new_run_id
from relcascade.warehouse.store import TABLES
from tests.kit import WORDS

FIRST, SECOND = date(2026, 1, 1), date(2026, 1, 2)
SCRIPT = "<script>document.title = 'ran'</script>"
QUERIES = ["=1+1", "0123", *map(" ".join, product(WORDS[20:26], WORDS[6:16]))]
TITLES = {f"0{number} x": f"{WORDS[number]} {WORDS[20 + number]} {SCRIPT}" for number in range(6)}
RANKERS = ("plain", "$b^ <i>")


def log(day, queries):
    rng = np.random.default_rng(day.day)
    return [
        (day, ranker, query, item, place, 1 + len(query), rng.random(), "phone" if len(query) % 2 else "desk")
        for ranker, query in product(RANKERS, queries)
        for place, item in enumerate(rng.permutation(list(TITLES)), 1)
    ]


@pytest.fixture(scope="module")
def shop(new_shop):
    results = {"path": "log.parquet", "columns": {"ranker": "ranker", "impressions": "views"}}
    sources = {
        "results": results | {"features": ["score"], "slices": ["device"]},
        "products": {"path": "products.parquet"},
    }
    shop = new_shop(sources=sources, metrics={"k": [3, 10]})
    shop.log = log(FIRST, QUERIES[:50]) + log(SECOND, QUERIES[:2] + QUERIES[14:])
    shop.log.append((FIRST, "plain", None, "00 x", 1, 1, 0.5, "phone"))
    shop.write(shop.log, TITLES, "views", "score", "device")
    shop.live = shop.release(share=1)
    for day in (FIRST, SECOND):
        run_day(shop.warehouse, shop.live, day)
    return shop


@pytest.fixture
def period(shop):
    return Period.between(shop.warehouse, None, None)


def test_compare_pairs_rankers_and_dates(shop, period):
    rows = shop.table(published.QUERY_NDCG, k=3).pivot(index=["query", "day"], columns="ranker", values="ndcg")
    expected = (rows[RANKERS[1]] - rows[RANKERS[0]]).groupby("query").mean().dropna()
    found = (comparison := compare_published(period, RANKERS, None, 2)).figures
    assert (found["difference"]["queries"], found["losses"]) == (len(expected), (expected < -1e-9).sum())
    assert found["difference"]["mean"] == pytest.approx(expected.mean())
    assert found["worst_losses"][0]["difference"] == pytest.approx(expected.min())
    assert SCRIPT in str(comparison)
    found = (comparison := compare_published(period, ("plain", "plain"), 10, 1)).figures
    days = shop.table(published.DAILY_NDCG, k=10, ranker="plain", slice="all").set_index("day")["weighted_ndcg"]
    assert found["day_change"]["change"] == pytest.approx(days[SECOND] - days[FIRST])
    assert "mix of traffic" in str(comparison)


def test_a_days_log_gives_the_published_figures_without_spark(shop, period):
    rows = pd.read_parquet(shop.folder / "log.parquet").query("day == @SECOND")
    cascade = relcascade.Cascade.load(shop.folder / "releases", cache=False)
    options = {"products": shop.folder / "products.parquet", "columns": {"impressions": "views"}, "k": 3}
    ours = relcascade.measure(rows, cascade, **options).set_index(["ranker", "query"]).sort_index()
    for table in (published.QUERY_NDCG, published.ROOT_CAUSES):
        theirs = shop.table(table, day=SECOND, k=3).set_index(["ranker", "query"]).sort_index()
        shared = ours.columns.intersection(theirs.columns)
        pd.testing.assert_frame_equal(ours[shared], theirs[shared], atol=1e-5)
    from_files = relcascade.compare(*(rows[rows["ranker"] == name] for name in RANKERS), cascade, **options).figures
    from_days = compare_published(period.only(SECOND), RANKERS, 3, 5).figures
    assert list(from_files) == list(from_days)
    figures = (pd.json_normalize(each).select_dtypes("number") for each in (from_files, from_days))
    pd.testing.assert_frame_equal(*figures, atol=1e-5)


@pytest.mark.parametrize("rankers", [RANKERS, ("plain", "plain")], ids=["two rankers", "two dates"])
def test_a_sheet_of_published_days_graded_as_the_model_did_gives_the_models_difference(shop, period, rankers):
    comparison = compare_published(period, rankers, 3, 0)
    labels = shop.table(published.LABELS)[["query", "product_id", "grade"]].drop_duplicates()
    sheet = comparison.sheet(10_000).drop(columns="grade").merge(labels)
    corrected = compare_published(period, rankers, 3, 0, read_sheet(sheet, None)).figures["corrected_difference"]
    plain = comparison.figures["difference"]
    assert corrected["mean"] * corrected["queries"] == pytest.approx(plain["mean"] * plain["queries"])


def test_a_query_set_stands_for_all_the_traffic(shop, period):
    traffic = shop.table(published.QUERY_NDCG, k=3).groupby("query")["impressions"].sum()
    assert draw_queries(period, 1000, 0).set_index("query")["impressions"].to_dict() == traffic.to_dict()
    draws = [draw_queries(period, 20, seed) for seed in range(20)]
    assert {len(draw) for draw in draws} == {20}
    assert np.mean([draw["impressions"].sum() for draw in draws]) == pytest.approx(traffic.sum(), rel=0.1)
    assert np.mean([draw["searches"].mean() for draw in draws]) > traffic.mean()


def test_guardrail_and_features_read_the_days(period):
    found = guardrail(period, "SCORE", 0.9)
    assert {group["recommended"]["cutoff"] for group in found["groups"]} == {None}
    assert "fitted on 2026-01-01 and confirmed on 2026-01-02" in describe_guardrail(found)
    found = judge_features(period, ["score"], None)
    assert [(row["ranker"], row["coverage"]) for row in found["features"]] == [
        (ranker, 1) for ranker in sorted(RANKERS)
    ]
    assert "not shown" in describe_features(found)


def test_what_is_unknown_gets_a_list_of_what_exists(shop, period):
    mixed = Period(shop.warehouse, [period.published[0], period.published[1] | {"release": "other"}])
    for ask, message in {
        lambda: compare_published(period, ("plain", "plan"), None, 1): r"no ranker 'plan'.* are: \$b.*, plain",
        lambda: compare_published(period, RANKERS, 5, 1): r"one of \[3, 10\]",
        lambda: compare_published(mixed, RANKERS, None, 1): "different releases.*; other on 2026-01-02",
        lambda: judge_features(period, ["price"], None): "no feature 'price'. They have: score",
        lambda: guardrail(period.only(FIRST), "score", 0.1): "only 2026-01-01",
        lambda: Period.between(shop.warehouse, SECOND, FIRST): "These are: 2026-01-01 to 2026-01-02",
    }.items():
        with pytest.raises(UserError, match=message):
            ask()


def test_exports_feed_ir_measures_and_lightgbm(shop, period, tmp_path):
    import lightgbm

    export.export_labels(period, "qrels", tmp_path / "a.qrels", None, None)
    export.export_run(period.only(SECOND), "plain", tmp_path / "a.run")
    qrels, run = (
        list(ir_measures.read_trec_qrels(str(tmp_path / "a.qrels"))),
        ir_measures.read_trec_run(str(tmp_path / "a.run")),
    )
    measure = ir_measures.nDCG(gains={grade: 2**grade - 1 for grade in range(5)}) @ 3
    topics = dict(line.split("\t") for line in (tmp_path / "a.qrels.topics").read_text().splitlines())
    theirs = {topics[each.query_id]: each.value for each in ir_measures.iter_calc([measure], qrels, run)}
    ours = shop.table(published.QUERY_NDCG, day=SECOND, ranker="plain", k=3).fillna(0)
    assert len(qrels) == len(QUERIES) * len(TITLES)
    assert dict(draw_queries(period, 1000, 0)[["query_id", "query"]].to_numpy()) == topics
    np.testing.assert_allclose(ours["query"].map(theirs), ours["ndcg"])
    back = read_trec_run(shop.warehouse.spark, Source(path=str(tmp_path / "a.run"), options={"day": "2026-01-02"}))
    shown = {row[1:5] for row in shop.log if row[:2] == (SECOND, "plain")}
    assert set(back.select("ranker", "query", "product_id", "position").collect()) == shown
    export.export_labels(period, "parquet", tmp_path / "a.parquet", None, None)
    rows = pd.read_parquet(tmp_path / "a.parquet")
    assert len(rows) == len(qrels)
    assert rows["grade_name"].tolist() == [shop.settings.scale.names[grade] for grade in rows["grade"]]
    assert rows["query_id"].is_monotonic_increasing
    assert rows["hard_negative"].tolist() == ((rows["grade"] < 2) & (rows["best_position"] <= 3)).tolist()
    np.testing.assert_allclose(rows["soft_grade"], np.stack(rows["probabilities"]) @ range(5), atol=1e-5)
    features, groups = rows[["feature_score", "soft_grade"]], rows.groupby("query_id", sort=False).size()
    ranker = lightgbm.LGBMRanker(n_estimators=5, min_child_samples=2, n_jobs=1, verbose=-1)
    ranker.fit(features, rows["grade"], sample_weight=rows["weight"], group=groups)
    assert len(set(ranker.predict(features))) > 1


@pytest.mark.parametrize(
    ("format", "name", "layout"),
    [
        ("qrels", "a.qrels", None),
        ("quepid-case", "a.csv", "quepid"),
        ("quepid-book", "b.csv", "quepid"),
        ("quepid-book", "b.json", None),
        ("opensearch", "a.json", None),
    ],
)
def test_each_format_comes_back_as_it_went_out_with_titles_from_the_catalogue(
    shop, period, tmp_path, format, name, layout
):
    export.export_labels(period, format, tmp_path / name, None, None)
    assert shop.load(tmp_path / name, layout=layout, purpose=RatingPurpose("override"), reviewed=True, same_scale=True)
    back, out = shop.table(HUMAN_LABELS), shop.table(published.LABELS)
    undo_import(shop.warehouse, name)
    columns = ["query", "product_id", "grade"]
    assert set(back[columns].itertuples(index=False)) == set(out[columns].itertuples(index=False))
    assert [dict(text)["title"] for text in back["text"]] == back["product_id"].map(TITLES).tolist()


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


def test_the_report_in_a_browser_loads_nothing_and_shows_titles_as_text(shop, period):
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    path, requests = (
        write_report(Period(shop.warehouse, [period.published[0] | {"release": "old"}, period.published[1]])),
        [],
    )
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page(bypass_csp=True)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        assert page.title() == "Search relevance, 2026-01-02"
        assert SCRIPT in page.locator("#worst details[open]").inner_text()
        assert page.locator("script, i").count() == 0
        assert f"{shop.live.name} took over on 2026-01-02" in page.locator("#ndcg").inner_text()
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 3
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]


def test_the_report_compares_nothing_across_a_change_of_gain_and_leaves_out_checks_of_replaced_runs(shop, period):
    for run_id in ("0 replaced", "9 failed first", "9 failed last"):
        row = {"check": run_id, "value": 1.0, "bound": 0.0, "passed": False, "blocking": True, "accepted": None}
        rows = shop.warehouse.rows(QUALITY_CHECKS, [row | {"advice": "", "sample": []}])
        shop.warehouse.replace_run(QUALITY_CHECKS, Run(FIRST, run_id, shop.live.name), rows, step="extract")
    linear = period.published[0] | {"metrics": Metrics(k=(3, 10), gain="linear").model_dump_json()}
    page = write_report(Period(shop.warehouse, [linear, period.published[1]])).read_text()
    assert "The gain changed from linear to exponential on 2026-01-02" in page
    assert "on common queries" not in page
    assert "on common queries" in write_report(period).read_text()
    assert re.findall(r">(\d (?:replaced|failed \w+))<", page) == ["9 failed last"]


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
    shop.write(shop.log, TITLES | {edited: f"new {TITLES[edited]}"}, "views", "score", "device")
    run_day(shop.warehouse, shop.live, FIRST)
    labels = shop.table(published.LABELS, day=FIRST, decided_by="people")
    assert sorted(labels["query"]) == sorted(task["data"]["query"] for task in tasks)
    assert set(zip(labels["grade"], labels["confidence"], strict=True)) == {(1, 1)}
    assert labels["text_changed"].tolist() == (labels["product_id"] == edited).tolist()
    stages = shop.table(published.ROUTING_ATTRIBUTION, day=FIRST).set_index("stage")["pairs_decided"]
    assert (stages["people"], stages.sum()) == (3, 50 * len(TITLES))
    assert len(set(shop.table(published.TRAINING_DATA, day=FIRST)["query"])) == 10
    assert KEY in tasks[0]["data"]


def test_the_example_queries_of_the_docs_run(shop, pytestconfig):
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
