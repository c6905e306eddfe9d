import shutil

import numpy as np
import pytest
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from relcascade.config.stages import Stage
from relcascade.models.scorer import Scorer
from relcascade.models.tokens import PairTokenizer
from relcascade.models.tuning.finetune import finetune
from tests.kit import DECODERS, ENCODERS, colour_examples, make_settings, poison, tiny_model

EXAMPLES = colour_examples()
QUERIES, PRODUCTS = EXAMPLES["query"].tolist(), EXAMPLES["product_text"].tolist()


@pytest.fixture(scope="module", params=ENCODERS + DECODERS)
def trained(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    training = {"epochs": 12, "learning_rate": 1e-2, "mixed_precision": False}
    stage = Stage(name="s", model=tiny_model(folder / "base", request.param), max_length=32, training=training)
    finetune(make_settings(folder), stage, EXAMPLES, folder / "s")
    shutil.rmtree(folder / "base")  # A trained stage must stand alone.
    return folder / "s"


def test_the_saved_model_keeps_what_it_learned(trained):
    grades = Scorer(trained).score(QUERIES, PRODUCTS).probabilities.argmax(axis=1)
    assert (grades == EXAMPLES["grade"]).mean() > 0.9


def test_a_batch_scores_as_plain_transformers_does_one_pair_at_a_time(trained):
    model, tokenizer = (
        AutoModelForSequenceClassification.from_pretrained(trained),
        AutoTokenizer.from_pretrained(trained),
    )
    expected = []
    for query, product in zip(QUERIES[:20], PRODUCTS[:20], strict=True):
        prompt = f"Query: {query}\nProduct: {product}\nRelevance:"
        texts = (prompt,) if model.config.model_type in DECODERS else (query, product)
        expected.append(model(**tokenizer(*texts, return_tensors="pt")).logits.softmax(1)[0].detach().numpy())
    scores = Scorer(trained, batch_tokens=100).score(QUERIES, PRODUCTS)
    np.testing.assert_allclose(scores.probabilities[:20], expected, atol=1e-5)


def test_only_the_product_is_shortened_and_special_tokens_stay_text(trained, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(trained)
    config = AutoModelForSequenceClassification.from_pretrained(trained).config
    pairs = PairTokenizer(tokenizer, config, make_settings(tmp_path).template.prompt, 32)
    short, long, wordy, tricky = pairs.encode(
        ["sofa", "sofa", "sofa " * 40, "sofa"], ["red", "red " * 999, "red", "[SEP]"]
    )
    assert [pair.truncated for pair in (short, long, wordy)] == [False, True, False]
    assert len(long.ids) == 32
    assert long.ids[: long.product_start] == short.ids[: short.product_start]
    closing = short.ids[short.product_start + 1 :]
    assert long.ids[-len(closing) :] == closing
    assert wordy.ids.count(tokenizer.convert_tokens_to_ids("sofa")) == 40
    assert tricky.ids.count(3) == short.ids.count(3)


def test_a_query_beyond_the_models_positions_gets_no_answer_and_spoils_no_other(trained):
    probabilities = Scorer(trained).score(["sofa " * 200, "sofa"], ["red", "red"]).probabilities
    assert np.isnan(probabilities).all(axis=1).tolist() == [True, False]


@pytest.mark.parametrize("trained", ["bert", "llama"], indirect=True)
def test_nan_stays_in_its_row(trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "copy")
    poison(folder)
    probabilities = Scorer(folder).score(["sofa", "sofa"], ["poison", "red"]).probabilities
    assert np.isfinite(probabilities).any(axis=1).tolist() == [False, True]


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
)
def test_half_precision_gives_nearly_the_same_probabilities(trained, device):
    half = Scorer(trained, "bfloat16", device).score(QUERIES, PRODUCTS).probabilities
    assert 0 < np.abs(half - Scorer(trained).score(QUERIES, PRODUCTS).probabilities).mean() < 0.01
