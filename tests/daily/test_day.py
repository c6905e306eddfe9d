"""Whole days on real Spark, Iceberg and tiny models. The tests share one shop, and each leaves its days published."""

import io
import json
import re
from datetime import date

import numpy as np
import pytest
from pyspark.sql import functions as F

from relcascade import Cascade
from relcascade.analysis.sql import print_query
from relcascade.cascade.fitting import Ensembles
from relcascade.cascade.frontier import candidates
from relcascade.cascade.policy import Policy
from relcascade.cascade.rules import GainRule
from relcascade.daily.extract import extract
from relcascade.daily.pipeline import run_day
from relcascade.daily.publish import publish
from relcascade.daily.score import score_stage
from relcascade.errors import UserError
from relcascade.formats.rows import Format
from relcascade.models.scorer import Scorer
from relcascade.release import Releases
from relcascade.scoring.cache import scores_for
from relcascade.scoring.stage_models import released_model
from relcascade.tables import published
from relcascade.tables.history import QUALITY_CHECKS, STAGE_SCORES
from relcascade.tables.working import DECISIONS, DEFERRED_PAIRS, REJECTED_ROWS
from relcascade.warehouse.frames import persisting
from relcascade.warehouse.run import new_run_id
from tests.kit import WORDS, colour_examples, generated_sample

FIRST, SECOND = date(2026, 1, 1), date(2026, 1, 2)
QUERIES = WORDS[6:18]
TITLES = {str(number): text for number, text in enumerate(colour_examples()["product_text"].unique()[:12])}
TITLES |= {"twin": TITLES["0"], "long": "red " * 500, "nan": "poison", "raises": "crash"}


def shown(day, queries):
    products = [product for product in TITLES if product not in ("nan", "raises")]
    orders = {"a": products, "b": products[::-1]}
    return [(day, r, q, p, place) for r, order in orders.items() for q in queries for place, p in enumerate(order, 1)]


BAD_ROWS = [(FIRST, "a", None, "0", 1), (FIRST, "a", "sofa", "unknown", 20), (FIRST, "a", "sofa", "nan", 21)]
BAD_ROWS += [(FIRST, "a", "sofa", "raises", 22)]
UNSCORABLE = [("sofa", "crash"), ("sofa", "poison")]
LOG = shown(FIRST, QUERIES[:8]) + BAD_ROWS + shown(SECOND, QUERIES[4:])


def inputs(queries):
    return sorted(
        {(query, title.strip()) for query in queries for title in TITLES.values() if title not in ("poison", "crash")}
    )


@pytest.fixture(scope="module")
def shop(new_shop):
    shop = new_shop(scoring={"chunk_rows": 60})
    shop.write(LOG, TITLES)
    shop.live = shop.release()
    shop.first_run = run_day(shop.warehouse, shop.live, FIRST)
    shop.first_seen = shop.seen()
    shop.first_loads = shop.loads
    shop.first_attribution = shop.table(published.ROUTING_ATTRIBUTION).set_index("stage")
    return shop


def test_each_model_sees_each_waiting_input_once_and_loads_once_a_worker(shop):
    assert shop.first_seen["encoder"] == sorted([*inputs(QUERIES[:8]), *UNSCORABLE])
    deferred = shop.table(DEFERRED_PAIRS, run_id=shop.first_run.run_id)
    for stage in ("middle", "large"):
        waiting = deferred[deferred["stage"] == stage]
        assert shop.first_seen[stage] == sorted(zip(waiting["normalized_query"], waiting["product_text"], strict=True))
    assert len(shop.first_loads) == len(set(shop.first_loads)) >= 3


def scored_outside_spark(shop, labels):
    """The probabilities of each label's pair, as (pairs, stages, grades)."""
    texts = labels["query"].tolist(), [TITLES[product].strip() for product in labels["product_id"]]
    return np.stack([Scorer(folder).score(*texts).probabilities for folder in shop.models.values()], 1).astype(float)


def assert_labelled_as_outside_spark(shop, labels, policy):
    routed = policy.route(scored_outside_spark(shop, labels))
    assert labels["decided_by"].tolist() == np.array([*shop.models, "vote"])[policy.exits(routed)].tolist()
    assert labels["grade"].tolist() == routed.grade.tolist()
    np.testing.assert_allclose(labels["confidence"], routed.confidence, atol=1e-4)
    np.testing.assert_allclose(np.stack(labels["probabilities"]), routed.calibrated, atol=1e-4)


def test_labels_under_the_papers_rule_are_those_of_the_policy_outside_spark(shop):
    labels = shop.table(published.LABELS, day=FIRST)
    assert len(labels) == 8 * 14
    assert set(labels["decided_by"]) == {"encoder", "middle", "large", "vote"}
    assert_labelled_as_outside_spark(shop, labels, Policy.model_validate(shop.live.policy))
    assert set(labels["product_id"][labels["truncated"]]) == {"long"}


def test_python_grades_as_the_day_did(shop):
    labels = shop.table(published.LABELS, day=FIRST)
    cascade = Cascade.load(shop.folder / "releases" / shop.live.name)
    labelled = cascade.label(labels.assign(title=labels["product_id"].map(TITLES)))
    for name in ("grade", "decided_by"):
        assert labelled[name].tolist() == labels[name].tolist()
    np.testing.assert_allclose(labelled["confidence"], labels["confidence"], atol=1e-4)


def test_attribution_adds_up(shop):
    stages = shop.first_attribution
    decided = shop.table(published.LABELS, day=FIRST)["decided_by"].value_counts().to_dict()
    assert stages["pairs_decided"].to_dict() == decided | {"people": 0}
    assert stages["pairs_scored"].to_dict() == {"vote": 0, "people": 0} | {
        s: len(rows) for s, rows in shop.first_seen.items()
    }
    first = stages.loc["encoder"]
    assert (first["pairs_in"], first["pairs_cached"], first["pairs_truncated"]) == (8 * 14 + 2, 8, 8)
    assert first["cost"] == pytest.approx(0.1 * first["pairs_scored"])
    assert first["seconds"] > 0
    assert stages.loc["middle", "pairs_in"] == first["pairs_in"] - first["pairs_decided"]


def test_bad_rows_are_set_aside_and_nan_is_never_cached(shop):
    rejected = shop.table(REJECTED_ROWS, run_id=shop.first_run.run_id)
    expected = {"0": "blank_query", "unknown": "product_not_found", "nan": "unscorable", "raises": "unscorable"}
    assert dict(zip(rejected["product_id"], rejected["reason"], strict=True)) == expected
    assert np.isfinite(np.stack(shop.table(STAGE_SCORES)["probabilities"])).all()
    summary = shop.table(published.PUBLISHED_DAYS, day=FIRST).iloc[0]
    assert (summary["source_rows"], summary["rejected_rows"]) == (2 * 8 * 14 + 4, 4)


def test_a_rerun_scores_nothing_again_and_gives_the_same_tables(shop):
    before = shop.snapshot(FIRST)
    shop.seen()
    run = run_day(shop.warehouse, shop.live, FIRST)
    assert all(rows == UNSCORABLE for rows in shop.seen().values())
    assert shop.snapshot(FIRST) == before
    assert all(before.values())
    assert all(set(shop.table(table, day=FIRST)["run_id"]) == {run.run_id} for table in published.PUBLISHED)
    with pytest.raises(UserError, match="A newer run"):
        publish(shop.warehouse, shop.first_run)


def test_the_next_day_scores_only_unseen_inputs_and_a_new_model_version_misses_the_cache(shop):
    run = extract(shop.warehouse, shop.live, SECOND, new_run_id())
    changed = shop.release(precision="bfloat16")  # Now live, but the run has pinned the other.
    shop.seen()
    for stage in shop.models:
        score_stage(shop.warehouse, shop.warehouse.run(SECOND, run.run_id), stage)
    seen = shop.seen()
    assert seen["encoder"] == inputs(QUERIES[8:])
    assert set() < {query for query, _ in seen["large"]} <= set(QUERIES[8:])
    run = extract(shop.warehouse, changed, SECOND, new_run_id())
    Releases(shop.settings.storage.releases).roll_back()
    for stage in shop.models:
        score_stage(shop.warehouse, shop.warehouse.run(SECOND, run.run_id), stage)
    counts = {stage: len(rows) for stage, rows in shop.seen().items()}
    assert counts == {"encoder": 0, "middle": 0, "large": len(shop.table(DECISIONS, run_id=run.run_id, stage="large"))}
    assert counts["large"] > len(seen["large"])


def gain_policy(stages, probabilities):
    """A fitted policy of the default kind, with thresholds at which each stage defers about half of its pairs."""
    sample = generated_sample(400)
    fitted = next(each.policy for each in candidates(sample, Ensembles(sample)) if each.policy.stages == stages)
    thresholds, waiting = [], probabilities[:, stages]
    for depth in range(1, len(stages)):
        gains = fitted.decide(waiting[:, :depth]).signal
        middle = np.sort(gains)[len(gains) // 3 : -len(gains) // 3]
        widest = np.diff(middle).argmax()  # In the widest gap, rounding can't move a pair across the threshold.
        thresholds.append(float(middle[widest : widest + 2].mean()))
        waiting = waiting[gains > thresholds[-1]]
    rule = GainRule(predictors=fitted.rule.predictors, thresholds=thresholds)
    temperatures = tuple(np.linspace(0.5, 2, len(stages) + 1).tolist())
    return fitted.model_copy(update={"rule": rule, "inverse_temperatures": temperatures})


@pytest.mark.parametrize("stages", [(0, 1, 2), (0, 2)], ids=["every stage", "the middle stage skipped"])
def test_labels_under_the_gain_rule_are_those_of_the_policy_outside_spark(shop, stages):
    policy = gain_policy(stages, scored_outside_spark(shop, shop.table(published.LABELS, day=FIRST)))
    draft = shop.live.model_copy(update={"policy": policy.model_dump()})
    run_day(shop.warehouse, Releases(shop.settings.storage.releases).add(draft, shop.models), FIRST)
    labels = shop.table(published.LABELS, day=FIRST)
    assert len(labels) == 8 * 14
    assert set(labels["decided_by"]) == {list(shop.models)[stage] for stage in stages}
    assert_labelled_as_outside_spark(shop, labels, policy)


def test_a_failed_check_leaves_the_published_day_as_it_was(shop):
    before = shop.snapshot(FIRST, ignored=())
    run = extract(shop.warehouse, shop.live, FIRST, new_run_id())
    decisions = shop.warehouse.read_run(DECISIONS, shop.first_run, stage="encoder").where("outcome = 'accepted'")
    damaged = decisions.union(decisions).replace(dict.fromkeys(range(5), 9), subset="grade")
    damaged = damaged.withColumn("confidence", F.lit(float("nan")).cast("float"))
    shop.warehouse.replace_run(DECISIONS, run, damaged, stage="encoder")
    with pytest.raises(UserError, match="nothing new was published"):
        publish(shop.warehouse, run)
    checks = shop.table(QUALITY_CHECKS, run_id=run.run_id)
    failed = set(checks["check"][~checks["passed"]])
    assert failed >= {"unaccounted_rows", "grades_off_scale", "bad_probabilities", "repeated_keys_in_labels"}
    assert shop.snapshot(FIRST, ignored=()) == before


@pytest.mark.parametrize(
    ("log", "titles", "message"),
    [
        (shown(SECOND, QUERIES), TITLES, "no rows for 2026-01-01. Its days run from 2026-01-02"),
        (shown(FIRST, QUERIES[:2]), TITLES, "volume_ratio"),
        (LOG, {"0": "red"}, r"rejected_share .* product_not_found"),
        (LOG, dict.fromkeys(TITLES, "poison"), "no finite probabilities for 8 of 8"),
    ],
    ids=["empty", "shrunken", "products missing", "model broken"],
)
def test_a_bad_day_stops_before_the_large_models_run(shop, log, titles, message):
    shop.write(log, titles)
    shop.seen()
    try:
        with pytest.raises(UserError, match=message):
            run_day(shop.warehouse, shop.live, FIRST)
    finally:
        shop.write(LOG, TITLES)
    assert not shop.seen()["middle"]


def test_sql_reads_by_bare_names_and_refuses_to_write(shop):
    out = io.StringIO()
    print_query(shop.warehouse, f"SELECT count(*) AS n FROM labels WHERE day = '{FIRST}';", Format.json, out)
    assert json.loads(out.getvalue()) == [{"n": 8 * 14}]
    for sql, message in {
        "DROP TABLE labels": "only reads",
        "WITH t AS (SELECT * FROM labels) INSERT INTO labels SELECT * FROM t": "only reads",
        "SELECT * FROM lables": "The tables are: labels",
        "SELECT grde FROM labels": "Did you mean",
        "SELECT CAST(query AS int) FROM labels": "CAST_INVALID_INPUT",
        "SELEC 1": "Syntax error",
    }.items():
        with pytest.raises(UserError, match=message):
            print_query(shop.warehouse, sql, Format.csv, out)


def test_a_stage_reports_its_progress(shop, monkeypatch, caplog):
    monkeypatch.setattr("relcascade.scoring.tasks._PROGRESS_SECONDS", 0.02)
    new = shop.warehouse.spark.range(100).selectExpr(
        "string(id) AS input_key", "'sofa' AS normalized_query", "concat('red ', id) AS product_text"
    )
    with caplog.at_level("INFO"), persisting() as persist:
        scores_for(shop.warehouse, released_model(shop.settings, shop.live, shop.live.stages[0]), new, "run", persist)
    counts = [int(count) for count in re.findall(r"has scored (\d+) of 100 inputs", " ".join(caplog.messages))]
    assert counts == sorted(counts)
    assert any(0 < count < 100 for count in counts)
