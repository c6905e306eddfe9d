"""From a log and no labels to a release, and on to human labels. The tests share one project and run in order."""

import json
from contextlib import nullcontext
from datetime import UTC, datetime

import pandas as pd
import pytest

from relcascade.demo.generate import write_shop
from relcascade.errors import UserError
from relcascade.judgments.bootstrap import bootstrap, describe_plan, draw_pairs
from relcascade.judgments.imports import import_ratings
from relcascade.judgments.layouts import RatingFile
from relcascade.judgments.next_labels import export_next
from relcascade.judgments.ratings import read_ratings
from relcascade.llm.client import Client
from relcascade.llm.prompt import Prompt
from relcascade.tables.history import HUMAN_LABELS, LLM_LABELS, RELEASES
from relcascade.training.calibrate import build_release
from relcascade.training.examples import training_examples
from relcascade.training.held_out import held_out
from relcascade.training.prompted import prompted_baselines
from relcascade.training.summaries import describe_release
from relcascade.training.train import train
from tests.kit import WORDS, make_settings, tiny_model
from tests.llm.stub import completion, error, serving


def colour_grade(title):
    return WORDS.index(title.split()[1].lower()) % 5


def by_colour(request):
    title = request["pair"]["product"]
    if "Elkin Grey" in title:
        return completion("Sorry")
    if request["model"] == "weak" and colour_grade(title) > 2:
        return completion("2", {"2": 0.5, "3": 0.3, "4": 0.2})
    return completion(str(colour_grade(title)))


@pytest.fixture(scope="module")
def stub():
    with serving() as stub:
        stub.reply = by_colour
        yield stub


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("bootstrap")


@pytest.fixture(scope="module")
def warehouse(folder, new_warehouse, stub):
    write_shop(folder, rated_queries=1, logged_queries=1, rare_queries=700)
    stage = {
        "name": "only",
        "model": tiny_model(folder / "base", "bert"),
        "training": {"epochs": 6, "learning_rate": 1e-2},
    }
    sources = {"results": {"path": "search_log.parquet"}, "products": {"path": "products.parquet"}}
    llm = {"base_url": stub.url, "model": "judge"}
    return new_warehouse(make_settings(folder, sources=sources, stages=[stage], llm=llm))


@pytest.fixture(scope="module")
def pairs(warehouse):
    return draw_pairs(warehouse, 400, None, None)


def test_a_dry_run_sends_nothing(warehouse, pairs, stub):
    plan = describe_plan(warehouse, pairs)
    assert "4: Excellent" in plan
    assert "Of the 400 pairs drawn, 0 already have an answer" in plan
    assert stub.requests == []


def test_no_answer_is_paid_for_twice_after_an_error_or_a_crash(warehouse, pairs, stub, folder):
    stub.reply = lambda request: by_colour(request) if len(stub.requests) <= 100 else error(401)
    with pytest.raises(UserError, match="answers so far are kept"):
        bootstrap(warehouse, Client(warehouse.settings.llm), pairs)
    stored = warehouse.read(LLM_LABELS).count()
    assert 90 <= stored <= 100
    last = pairs.iloc[-1]
    journalled = {"input_key": last.input_key, "normalized_query": last["query"], "product_text": last.product_text}
    journalled |= {"model": "judge", "prompt_version": Prompt(warehouse.settings).version, "reason": "not_a_grade"}
    journalled |= {
        "request": Prompt(warehouse.settings).request_json,
        "answer": "?",
        "answered_at": "2026-01-01 00:00:00+00:00",
    }
    (folder / "models/llm-answers.jsonl").write_text(json.dumps(journalled) + '\n{"input_key": "cut sh')
    stub.reply, stub.requests[:] = by_colour, []
    summary = bootstrap(warehouse, Client(warehouse.settings.llm), pairs)
    assert len(stub.requests) == 400 - stored - 1
    assert "set aside: the answer was not a grade, as in 'Sorry'" in summary
    assert (warehouse.read(LLM_LABELS).count(), warehouse.read(HUMAN_LABELS).count()) == (400, 0)


def test_a_release_from_llm_labels_alone_claims_no_accuracy(warehouse):
    train(warehouse.settings, lambda _: nullcontext(warehouse), warehouse.settings.stages)
    release = build_release(warehouse)
    assert release.evaluation["kappa"] > 0.7
    assert "The LLM judge labelled them, not people" in describe_release(release)
    assert warehouse.read(RELEASES).first()["accuracy"] is None


def test_the_next_sheet_comes_back_as_training_labels_that_outrank_the_llms(warehouse, folder):
    path = folder / "next.csv"
    assert export_next(warehouse, 800, None, None, path) == 800
    sheet = pd.read_csv(path, dtype=str)
    sheet.assign(grade=sheet["title"].map(colour_grade)).to_csv(path, index=False)
    import_ratings(warehouse, RatingFile(path), *read_ratings(RatingFile(path), warehouse.settings, datetime.now(UTC)))
    examples = training_examples(warehouse)
    assert examples["input_key"].is_unique
    assert examples["outranked"].is_monotonic_decreasing
    assert 560 < (~examples["outranked"]).sum() < 640 < len(examples)
    export_next(warehouse, 5000, None, None, folder / "rest.csv")
    assert pd.read_csv(folder / "rest.csv", dtype=str).merge(sheet, on=["query", "product_id"]).empty


def test_prompted_models_and_their_cascade_are_measured_against_people(warehouse):
    labels = held_out(warehouse)
    assert labels.llm is None
    rows = prompted_baselines(warehouse, labels, ["weak", "judge"])
    assert list(rows) == ["weak", "judge", "weak, then judge", "stage only"]
    assert rows["weak"]["accuracy"] < 0.8 < rows["weak, then judge"]["accuracy"] == rows["judge"]["accuracy"] == 1
    assert rows["weak, then judge"]["calls"] == pytest.approx(2 - rows["weak"]["accuracy"])
