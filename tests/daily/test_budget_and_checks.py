"""Checks, the spending cap, estimates and maintenance. The tests share one shop, and run in order."""

import json
from datetime import UTC, date, datetime, timedelta
from itertools import product

import pandas as pd
import pytest

from relcascade import Cascade
from relcascade.config.running import Budget
from relcascade.daily.backfill import estimate
from relcascade.daily.extract import extract
from relcascade.daily.pipeline import run_day
from relcascade.daily.publish import publish
from relcascade.errors import UserError
from relcascade.operations.maintain import maintain
from relcascade.quality.record import accept, load_baseline
from relcascade.tables import published
from relcascade.tables.history import QUALITY_CHECKS, STAGE_SCORES
from relcascade.tables.working import DECISIONS, PAIRS, REJECTED_ROWS, RESULTS, RUNS
from relcascade.warehouse.run import Run, new_run_id
from tests.kit import WORDS, colour_examples

FIRST, SECOND, THIRD = (date(2026, 1, day) for day in (1, 2, 3))
QUERIES = list(map(" ".join, product(WORDS[20:34], WORDS[6:18])))
TITLES = {str(number): text for number, text in enumerate(colour_examples()["product_text"].unique()[:6])}


def on(day, rows):
    return [(day, *row) for row in rows]


@pytest.fixture(scope="module")
def shop(new_shop):
    results = {"path": "log.parquet", "columns": {"ranker": "ranker", "impressions": "views"}}
    shop = new_shop(sources={"results": results, "products": {"path": "products.parquet"}})
    shop.live = shop.release()
    pairs = pd.DataFrame(
        [(q, p, title) for q in QUERIES for p, title in TITLES.items()], columns=["query", "id", "title"]
    )
    shop.graded = Cascade.load(shop.folder / "releases").label(pairs)
    best_first = shop.graded.sort_values("grade", ascending=False, kind="stable")
    places = best_first.groupby("query").cumcount() + 1
    shop.rows = [
        ("a", q, p, n, 1 + QUERIES.index(q))
        for q, p, n in zip(best_first["query"], best_first["id"], places, strict=True)
    ]
    shop.write(on(FIRST, shop.rows), TITLES, "views")
    return shop


def failures(shop, run_id):
    checks = shop.table(QUALITY_CHECKS, run_id=run_id, passed=False)
    return dict(zip(checks["check"], checks["blocking"], strict=True))


def with_budget(shop, new_warehouse, **budget):
    return new_warehouse(shop.settings.model_copy(update={"budget": Budget(**budget)}))


def test_at_the_cap_the_most_shown_pairs_get_the_large_models(shop, new_warehouse):
    cap = 0.1 * len(shop.rows) + 60
    run = run_day(with_budget(shop, new_warehouse, max_cost=cap), shop.live, FIRST)
    assert 0.8 * cap < shop.table(published.ROUTING_ATTRIBUTION)["cost"].sum() <= cap
    labels = shop.table(published.LABELS).assign(traffic=lambda rows: rows["query"].map(QUERIES.index))
    capped, onward = labels[labels["capped"]], labels[labels["decided_by"] != "encoder"]
    assert len(labels) == len(shop.rows)
    assert capped["traffic"][capped["decided_by"] == "encoder"].max() <= onward["traffic"].min()
    assert {"large", "vote"} & set(onward["decided_by"])
    assert failures(shop, run.run_id) == {"capped_share": False}


def test_an_estimate_follows_the_cache_and_the_next_run_pays_only_for_the_rest(shop):
    shop.seen()
    shop.write(on(FIRST, shop.rows) + on(SECOND, [("a", "new", "0", 1, 1), *shop.rows]), TITLES, "views")
    first, second, third = estimate(shop.warehouse, shop.live, [FIRST, SECOND, THIRD])
    assert not any(shop.seen().values())
    assert (first["pairs"], first["cache_hits"], third["pairs"]) == (len(shop.rows), len(shop.rows), 0)
    assert (second["pairs"] - second["cache_hits"], second["cost"]) == (1, pytest.approx(1.6))
    run_day(shop.warehouse, shop.live, FIRST)
    # With no held-out figures, the estimate takes every unscored input to go all the way.
    assert first["cost"] == pytest.approx(1.5 * len(shop.seen()["middle"]), rel=0.05)
    labels = shop.table(published.LABELS).merge(shop.graded, left_on=["query", "product_id"], right_on=["query", "id"])
    assert labels["decided_by_x"].tolist() == labels["decided_by_y"].tolist()


def test_rows_outside_the_budget_are_counted_by_their_reasons(shop, new_warehouse):
    shop.write(on(SECOND, shop.rows), {name: f"blue {title}" for name, title in TITLES.items()}, "views")
    run = extract(
        with_budget(shop, new_warehouse, max_cost=10, top_k=4, query_share=0.5), shop.live, SECOND, new_run_id()
    )
    rejected, pairs = (shop.table(table, run_id=run.run_id) for table in (REJECTED_ROWS, PAIRS))
    sampled = set(shop.table(RESULTS, run_id=run.run_id)["query"])
    assert failures(shop, run.run_id)["over_budget_share"] is False
    assert 0.4 < len(sampled) / len(QUERIES) < 0.6
    assert set(pairs["query"]) == set(sorted(sampled, key=QUERIES.index)[-25:])
    assert len(rejected) == 3
    assert dict(zip(rejected["reason"], rejected["source_rows"], strict=True)) == {
        "not_sampled": 6 * (len(QUERIES) - len(sampled)),
        "below_top_k": 2 * len(sampled),
        "over_budget": 4 * len(sampled) - 100,
    }


@pytest.mark.parametrize(
    ("change_rows", "change_title", "expected"),
    [
        (list, lambda title: "", {"rejected_share": True, "blank_title_share": False}),
        (list, "<p><b>{}</b></p>".format, {"markup_rise": True, "title_length_shift": False}),
        (lambda rows: rows[::2], str, {"volume_ratio": True}),
        (lambda rows: rows * 2, str, {"volume_growth": False, "source_delay_hours": False}),
    ],
    ids=["titles blanked", "HTML in titles", "half gone", "doubled and late"],
)
def test_a_fault_in_the_source_fires_in_extract(shop, change_rows, change_title, expected):
    shop.write(
        on(SECOND, change_rows(shop.rows)), {name: change_title(title) for name, title in TITLES.items()}, "views"
    )
    run_id = new_run_id()
    if any(expected.values()):
        with pytest.raises(UserError, match=r'(?s)\n    \{".*relcascade accept \w+ --day 2026-01-02'):
            extract(shop.warehouse, shop.live, SECOND, run_id)
    else:
        extract(shop.warehouse, shop.live, SECOND, run_id, datetime.now(UTC) - timedelta(hours=4))
    assert failures(shop, run_id) == expected


def test_a_shift_stops_the_day_until_it_is_accepted_and_a_reversed_ranker_only_warns(shop):
    means = shop.graded.groupby("id")["grade"].mean()
    titles = {name: TITLES[means.idxmin()] if name != means.idxmax() else title for name, title in TITLES.items()}
    shop.write(on(SECOND, [(r, q, p, 7 - place, views) for r, q, p, place, views in shop.rows]), titles, "views")
    with pytest.raises(UserError, match="grade_mix_shift is"):
        run_day(shop.warehouse, shop.live, SECOND)
    assert shop.table(published.LABELS, day=SECOND).empty
    with pytest.raises(UserError, match=r"'unaccounted_rows' can't be accepted.*grade_mix_shift"):
        accept(shop.warehouse, SECOND, ["unaccounted_rows"], "No")
    accept(shop.warehouse, SECOND, ["grade_mix_shift"], "A new catalogue")
    run = shop.warehouse.run(SECOND, shop.table(RUNS)["run_id"].max())
    publish(shop.warehouse, run)
    checks = shop.table(QUALITY_CHECKS, run_id=run.run_id, passed=False).set_index("check")
    assert checks["accepted"]["grade_mix_shift"] == "A new catalogue"
    assert not checks["blocking"]["ndcg_drop_of_a"]
    fallen = json.loads(checks["sample"]["ndcg_drop_of_a"][0])
    assert fallen["now"] < fallen["was"] == 1
    assert len(shop.table(published.LABELS, day=SECOND)) == len(shop.rows)
    assert list(load_baseline(shop.warehouse, Run(THIRD, "", shop.live.name)).accepted) == ["grade_mix_shift"]


def test_maintenance_drops_only_what_nothing_can_need(shop):
    warehouse = shop.warehouse
    shop.write(on(THIRD, shop.rows), TITLES, "views")
    unfinished = extract(warehouse, shop.live, THIRD, new_run_id())
    scores = warehouse.read_frozen(STAGE_SCORES)
    warehouse.append(STAGE_SCORES, scores.limit(5).replace([s.model_version for s in shop.live.stages], "retired"))
    days, count = [shop.snapshot(day, ignored=()) for day in (FIRST, SECOND)], scores.count()
    maintain(warehouse, datetime.now(UTC))
    live = set(shop.table(published.PUBLISHED_DAYS)["run_id"])
    assert [shop.snapshot(day, ignored=()) for day in (FIRST, SECOND)] == days
    assert all(set(shop.table(table)["run_id"]) == live | {unfinished.run_id} for table in (RUNS, RESULTS, PAIRS))
    assert shop.table(DECISIONS).empty
    assert len(shop.table(STAGE_SCORES)) == count
    assert warehouse.metadata(published.LABELS, "snapshots").count() == 1
    assert (
        warehouse.metadata(STAGE_SCORES, "files").count() < warehouse.metadata(STAGE_SCORES, "all_data_files").count()
    )
