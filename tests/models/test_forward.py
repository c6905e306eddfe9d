from copy import deepcopy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForSequenceClassification

from relcascade.config.stages import Stage
from relcascade.errors import UserError
from relcascade.models import forward
from relcascade.models.batching import tree_batches
from relcascade.models.prefixes import build_prefix_tree, shared_lengths
from relcascade.models.scorer import Scorer
from relcascade.models.shortcuts import skip_unread_work
from relcascade.models.tuning.finetune import finetune
from tests.kit import colour_examples, make_settings, tiny_model

EXAMPLES = colour_examples(60)
# Among them: a repeated pair, a title that starts another, and one that is cut.
QUERIES = [*EXAMPLES["query"], *["sofa"] * 4]
PRODUCTS = [*EXAMPLES["product_text"], "red desk", "red desk", "red desk chair", "blue " * 300]
DEVICES = ["cpu", pytest.param("cuda:0", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


def stage_folder(folder, architecture, **changes):
    training = {"learning_rate": 1e-2, "mixed_precision": False}
    stage = Stage(name="s", model=tiny_model(folder / "base", architecture, **changes), training=training)
    finetune(make_settings(folder), stage, EXAMPLES, folder / "s")
    return folder / "s"


@torch.inference_mode()
def assert_as_transformers_scores_each_pair_alone(scorer, folder):
    model = AutoModelForSequenceClassification.from_pretrained(folder)
    alone = [model(**scorer.pairs.pad([pair])).logits[0] for pair in scorer.pairs.encode(QUERIES, PRODUCTS)]
    expected = torch.stack(alone).softmax(1).numpy()
    assert expected.std(axis=0).max() > 0.005
    np.testing.assert_allclose(scorer.score(QUERIES, PRODUCTS).probabilities, expected, atol=2e-5)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("architecture", forward.FAST_ENCODERS + forward.FAST_DECODERS)
def test_each_fast_pass_repeats_the_plain_one(tmp_path, architecture, device):
    folder = stage_folder(tmp_path, architecture)
    for budget in (40, 100_000):
        scorer = Scorer(folder, device=device, batch_tokens=budget)
        assert type(scorer.forward) is not forward.Plain
        assert_as_transformers_scores_each_pair_alone(scorer, folder)


@pytest.mark.parametrize(
    ("architecture", "changes", "expected"),
    [
        ("gpt2", {}, forward.Plain),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 8, "max_window_layers": 0}, forward.Plain),
        ("electra", {"embedding_size": 16}, forward.FastEncoder),
        ("bert", {"layers": 1}, forward.FastEncoder),
        ("bert", {"layers": 3}, forward.FastEncoder),
        ("modernbert", {"classifier_pooling": "mean"}, forward.FastEncoder),
    ],
)
def test_other_shapes_take_only_the_shortcuts_that_serve_them(tmp_path, architecture, changes, expected):
    folder = stage_folder(tmp_path, architecture, **changes)
    scorer = Scorer(folder)
    assert type(scorer.forward) is expected
    assert_as_transformers_scores_each_pair_alone(scorer, folder)


def test_a_fast_pass_that_disagrees_on_the_sample_is_not_taken(tmp_path, monkeypatch):
    folder = stage_folder(tmp_path, "gemma3_text", sliding_window=4)
    monkeypatch.setattr("relcascade.models.scorer.fast_pass", lambda config: forward.FastDecoder)
    scorer = Scorer(folder)
    assert type(scorer.forward) is forward.Plain
    assert_as_transformers_scores_each_pair_alone(scorer, folder)


@pytest.mark.parametrize("architecture", ["bert", "llama"])
def test_int8_is_close_and_does_not_depend_on_the_batch(tmp_path, architecture):
    folder = stage_folder(tmp_path, architecture)
    full, small, large = (
        Scorer(folder, precision, batch_tokens=budget).score(QUERIES, PRODUCTS).probabilities
        for precision, budget in (("float32", None), ("int8", 1), ("int8", 10_000))
    )
    assert np.abs(small - large).mean() < np.abs(small - full).mean() / 10 < 0.002


@pytest.mark.parametrize("architecture", ["bert", "llama"])
def test_running_out_of_memory_halves_the_batch_and_goes_on(tmp_path, architecture):
    folder = stage_folder(tmp_path, architecture)
    scorer, room = Scorer(folder, batch_tokens=4096), 200

    def allocate(module, ids):
        if ids[0].numel() > room:
            raise torch.OutOfMemoryError

    scorer.forward._model.get_input_embeddings().register_forward_pre_hook(allocate)
    assert_as_transformers_scores_each_pair_alone(scorer, folder)
    assert 100 <= scorer.budget < 400
    room = 3
    with pytest.raises(UserError, match="on a single pair"):
        scorer.score(QUERIES, PRODUCTS)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_a_gpu_that_really_runs_out_of_memory_still_scores_every_pair(tmp_path):
    folder = stage_folder(tmp_path, "llama", intermediate_size=2**18)
    scorer = Scorer(folder, device="cuda:0", batch_tokens=100_000)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 2**29) / torch.cuda.mem_get_info()[1])
    try:
        tight = scorer.score(QUERIES, PRODUCTS).probabilities
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert scorer.budget < 1000
    np.testing.assert_allclose(tight, Scorer(folder, device="cuda:0").score(QUERIES, PRODUCTS).probabilities, atol=1e-3)


@pytest.mark.parametrize("buckets", [16, 256, -1])
def test_deberta_keeps_its_logits_and_gradients_without_the_far_positions(tmp_path, buckets):
    folder = tiny_model(tmp_path, "deberta-v2", position_buckets=buckets)
    whole = AutoModelForSequenceClassification.from_pretrained(folder)
    skip_unread_work(short := deepcopy(whole))
    for length in (3, 8, 9, 80, 128, 129, 160):
        ids = torch.randint(4, 40, (2, length))
        logits = [model(ids).logits for model in (whole, short)]
        torch.testing.assert_close(*logits)
        sum(logits).sum().backward()
    torch.testing.assert_close(*([p.grad for p in model.parameters()] for model in (whole, short)), atol=1e-3, rtol=0)


prompts = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=6), min_size=1, max_size=20).map(sorted)


@given(prompts)
def test_the_tree_holds_each_distinct_prefix_once_and_spells_each_prompt(prompts):
    tree = build_prefix_tree(prompts)
    assert len(tree["ids"]) == len({tuple(prompt[: n + 1]) for prompt in prompts for n in range(len(prompt))})
    for prompt, path, end in zip(prompts, tree["paths"], tree["ends"], strict=True):
        nodes = path[: len(prompt)]
        assert tree["ids"][nodes].tolist() == prompt
        assert tree["positions"][nodes].tolist() == list(range(len(prompt)))
        assert nodes[-1] == end


@given(prompts, st.integers(1, 30))
def test_tree_batches_cover_each_prompt_once_within_the_budget(prompts, budget):
    cuts = [prompts[cut] for cut in tree_batches(list(map(len, prompts)), shared_lengths(prompts), budget)]
    assert [prompt for cut in cuts for prompt in cut] == prompts
    assert all(len(cut) == 1 or len(build_prefix_tree(cut)["ids"]) <= budget for cut in cuts)
