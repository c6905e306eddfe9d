import json

import numpy as np
import pandas as pd
import pytest

from relcascade.analysis.explain.facts import Question, explain
from relcascade.analysis.explain.stages import retrace, stored_answers
from relcascade.analysis.explain.wording import describe_explanation
from relcascade.cascade.rules import GainRule
from relcascade.errors import UserError
from relcascade.tables import published
from relcascade.tables.working import PAIRS
from relcascade.warehouse.period import Period
from tests.analysis.two_days import FIRST, QUERIES, SCRIPT, SECOND
from tests.kit import paper_policy

QUERY = QUERIES[20]


def test_a_query_shows_each_list_beside_that_of_the_day_before(shop, period):
    found = explain(period, Question(f" {QUERY.upper()}", ranker="plain"))
    log = pd.read_parquet(shop.folder / "log.parquet").query("query == @QUERY and ranker == 'plain'")
    places = log.pivot(index="product_id", columns="day", values="position").sort_values(SECOND)
    (shown,), ndcg = found["lists"], shop.table(published.QUERY_NDCG, k=3, ranker="plain", query=QUERY).set_index("day")
    assert (shown["previous"]["ndcg"], shown["ndcg"]) == (ndcg["ndcg"][FIRST], ndcg["ndcg"][SECOND])
    moves = {
        row["product_id"]: (row["previous_position"], row["position"]) for row in shown["results"] + shown["dropped"]
    }
    assert moves == {name: tuple(row) for name, row in places[places.min(axis=1) <= 3].iterrows()}
    labels = shop.table(published.LABELS, day=SECOND, query=QUERY).set_index("product_id")["grade"]
    assert {name: each["stages"][-1]["cascade_grade"] for name, each in found["products"].items()} == dict(
        labels[list(moves)]
    )
    assert SCRIPT[:20] in describe_explanation(found)
    assert json.loads(json.dumps(found, default=str))["previous_day"] == str(FIRST)


def test_a_pair_shows_the_tokens_that_its_stage_read(period):
    told = describe_explanation(explain(period, Question(QUERY, "01 x", FIRST)))
    assert f"Stage encoder read: [CLS] {QUERY} [SEP] blue classic [UNK]" in told
    assert "is above its threshold" in told
    assert "No person has rated this pair." in told
    assert "no earlier list to compare with" in told


def test_without_the_runs_decisions_the_cache_gives_the_stages_answers(shop, period, next_release):
    day = period.only(SECOND)
    keys = day.arrow(PAIRS)["input_key"].to_pylist()
    maintained = Period(shop.warehouse, [day.published[0] | {"run_id": "dropped"}])
    kept, cached = (stored_answers(each, shop.live, keys) for each in (day, maintained))
    assert {key: cached[key]["probabilities"] for key in kept} == {
        key: row["probabilities"] for key, row in kept.items()
    }
    assert len(kept) == len(keys)


SURE, UNSURE, OTHER = [0.9, 0.1, 0, 0, 0], [0.3, 0.4, 0.1, 0.1, 0.1], [0.1, 0.1, 0.1, 0.3, 0.4]


@pytest.mark.parametrize(
    ("answers", "capped_at", "outcomes", "grade"),
    [
        ([UNSURE, SURE], None, ["deferred", "accepted"], 0),
        ([UNSURE, OTHER, UNSURE], None, ["deferred", "deferred", "voted"], 1),
        ([None, SURE], None, ["deferred", "accepted"], 0),
        ([UNSURE, SURE], "encoder", ["capped"], 1),
        ([UNSURE], None, ["deferred"], 1),
    ],
)
def test_a_pair_is_retraced_to_where_it_stopped(shop, answers, capped_at, outcomes, grade):
    release = shop.live.model_copy(update={"policy": paper_policy([0.5] * 3).model_dump()})
    stored = {
        (name, "key"): {"probabilities": each, "truncated": False}
        for name, each in zip(shop.models, answers, strict=False)
    }
    visits = retrace(release, stored, {"input_key": "key", "capped": bool(capped_at), "decided_by": capped_at})
    assert ([visit["outcome"] for visit in visits], visits[-1]["cascade_grade"]) == (outcomes, grade)


def test_the_gain_rule_gives_the_reason_that_it_acted_on():
    rule = GainRule(predictors=[[0] * 3 + [0.1] + [0] * 5], thresholds=[0.05])
    verdict = rule.decide(np.array([[SURE], [UNSURE]]), np.array([SURE, UNSURE]))
    assert verdict.outcome.tolist() == ["accepted", "deferred"]
    assert ["at most" in rule.reason(0, signal) for signal in verdict.signal] == [True, False]


@pytest.mark.parametrize(
    ("question", "message"),
    [
        (Question(QUERY + "s"), f"no search for .* Did you mean '{QUERY}'"),
        (Question("'; DROP TABLE labels"), "no search for"),
        (Question(QUERY, "99"), "'99' was not shown"),
        (Question(QUERY, ranker="plan"), "--ranker one of: .*'plain'"),
        (Question(QUERIES[5], day=SECOND), "--day one of: 2026-01-01"),
    ],
)
def test_what_is_not_in_the_log_gets_a_message_with_what_is(period, question, message):
    with pytest.raises(UserError, match=message):
        explain(period, question)
