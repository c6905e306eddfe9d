import logging
import re

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForSequenceClassification

from relcascade.config.stages import Stage
from relcascade.errors import UserError
from relcascade.models.scorer import Scorer
from relcascade.models.tuning import trainer
from relcascade.models.tuning.finetune import finetune
from relcascade.models.tuning.fingerprint import new_card
from relcascade.models.tuning.pretrained import load_trainable, merge_adapters
from relcascade.scale import Scale
from relcascade.training.shared import SharedTraining
from tests.kit import WORDS, colour_examples, make_settings, tiny_model

EXAMPLES = colour_examples()


@pytest.fixture
def train(tmp_path):
    def run(architecture, name="s", layers=None, marks=False, processes=None, **training):
        base = tmp_path / architecture
        model = str(base) if base.exists() else tiny_model(base, architecture)
        stage = Stage(
            name=name,
            model=model,
            layers=layers,
            match_marks=marks,
            training={"epochs": 2, "learning_rate": 1e-2} | training,
        )
        finetune(make_settings(tmp_path), stage, EXAMPLES, tmp_path / name, processes)
        return load_file(tmp_path / name / "model.safetensors")

    return run


def same(first, second):
    return all(torch.equal(first[name], second[name]) for name in first)


def test_a_seed_gives_the_same_weights_and_another_seed_others(train):
    assert same(train("bert", "a"), train("bert", "b"))
    assert not same(train("bert", "a"), train("bert", "c", seed=1))


def test_a_decoder_changes_only_its_projections_and_is_saved_merged(train, tmp_path):
    weights = train("llama", layers=1, gradient_checkpointing=True)
    base = {f"model.{name}": value for name, value in load_file(tmp_path / "llama" / "model.safetensors").items()}
    assert set(weights) == {name for name in base if ".layers.1." not in name} | {"score.weight"}
    changed = {name for name in weights if name in base and not torch.equal(weights[name], base[name])}
    assert changed == {name for name in weights if "_proj" in name}


@pytest.mark.parametrize("architecture", ["deberta-v2", "llama"])
def test_an_interrupted_training_resumes_to_the_same_weights(train, architecture, monkeypatch, caplog, tmp_path):
    whole = train(architecture, "whole", checkpoint_steps=3)

    def interrupt(self, args, state, control, **_):
        if state.global_step == 8:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(trainer._Progress, "on_step_end", interrupt)
        with pytest.raises(KeyboardInterrupt):
            train(architecture, checkpoint_steps=3)
    (next(tmp_path.glob(".s-*")) / "checkpoint-9").mkdir()  # As if killed while writing it.
    with caplog.at_level(logging.INFO):
        resumed = train(architecture, checkpoint_steps=3)
    assert "resumes from checkpoint-6" in " ".join(caplog.messages)
    assert same(whole, resumed)
    assert not list(tmp_path.glob(".s-*"))


@pytest.mark.parametrize("architecture", ["bert", "deberta-v2", "modernbert", "gemma"])
def test_a_list_of_layers_keeps_those_layers(tmp_path, architecture):
    model = tiny_model(tmp_path / "base", architecture, layers=4)
    stage = Stage(name="s", model=model, layers=[1, 4], training={"learning_rate": 1e-12})
    finetune(make_settings(tmp_path), stage, EXAMPLES, tmp_path / "s")
    cut = AutoModelForSequenceClassification.from_pretrained(tmp_path / "s").base_model.state_dict()
    base = load_file(tmp_path / "base" / "model.safetensors")
    second = [name for name in cut if re.search(r"layers?\.1\.", name)]
    assert second
    for name in second:
        torch.testing.assert_close(cut[name], base[name.replace(".1.", ".3.")])


def test_match_marks_teach_matching_and_need_segment_embeddings(train, tmp_path):
    words = np.random.default_rng(0).choice(WORDS[:34], (400, 2))
    words[::2, 1] = words[::2, 0]
    matching = (words[:, 0] == words[:, 1]).astype(int)
    examples = pd.DataFrame({"query": words[:, 0], "product_text": words[:, 1], "target": list(np.eye(5)[matching])})
    training = {"epochs": 6, "learning_rate": 1e-2}
    stage = Stage(name="s", model=tiny_model(tmp_path / "base", "bert"), match_marks=True, training=training)
    finetune(make_settings(tmp_path), stage, examples, tmp_path / "s")
    unseen = Scorer(tmp_path / "s").score(["poison", "poison"], ["poison", "relevance"])
    assert unseen.probabilities.argmax(axis=1).tolist() == [1, 0]
    with pytest.raises(UserError, match="two segment embeddings"):
        train("llama", marks=True)


def test_an_up_to_date_stage_is_not_trained_again(tmp_path):
    stage, settings = Stage(name="s", model=tiny_model(tmp_path / "base", "bert")), make_settings(tmp_path)
    trainings = [finetune(settings, stage, rows, tmp_path / "s") for rows in (EXAMPLES, EXAMPLES, EXAMPLES[1:])]
    assert trainings == [True, False, True]
    distillations = [
        finetune(settings, stage, EXAMPLES, tmp_path / "s", teacher_labels=rows)
        for rows in (EXAMPLES[9:], EXAMPLES[9:], None)
    ]
    assert distillations == [True, False, True]


def test_a_few_better_labels_have_the_last_word_over_many_outranked_ones(tmp_path):
    better = colour_examples(200).query("grade < 2")
    swapped = colour_examples(600).query("grade < 2")
    swapped = swapped.assign(target=list(np.eye(5)[1 - swapped["grade"]]), outranked=True)
    stage = Stage(name="s", model=tiny_model(tmp_path / "base", "bert"), training={"epochs": 8, "learning_rate": 1e-2})
    finetune(make_settings(tmp_path), stage, pd.concat([better.assign(outranked=False), swapped]), tmp_path / "s")
    scores = Scorer(tmp_path / "s").score(better["query"].tolist(), better["product_text"].tolist())
    assert (scores.probabilities.argmax(axis=1) == better["grade"]).mean() > 0.9


def test_a_training_through_the_store_resumes_on_another_host(train, tmp_path, monkeypatch):
    whole = train("llama", "whole", checkpoint_steps=3)
    training = {"epochs": 2, "learning_rate": 1e-2, "checkpoint_steps": 3}
    stage, steps = Stage(name="s", model=str(tmp_path / "llama"), training=training), []
    card = new_card(make_settings(tmp_path), stage, EXAMPLES, None)
    shared = SharedTraining(stage, card, str(tmp_path / "releases")).with_examples(EXAMPLES)

    def interrupt_once(self, args, state, control, **_):
        steps.append(state.global_step)
        if len(steps) == 8:
            raise KeyboardInterrupt

    monkeypatch.setattr(trainer._Progress, "on_step_end", interrupt_once)
    monkeypatch.setenv("RELCASCADE_CACHE", str(tmp_path / "one host"))
    with pytest.raises(KeyboardInterrupt):
        shared.run()
    assert shared.folder.folders() == ["checkpoint-6"]
    monkeypatch.setenv("RELCASCADE_CACHE", str(tmp_path / "another"))
    assert same(whole, load_file(f"{shared.run()}/model.safetensors"))
    assert steps[8:] == [7, 8, 9, 10]


def test_a_gpu_stage_never_trains_on_a_cpu(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    stage = Stage(name="s", model=tiny_model(tmp_path / "base", "bert"), spark={"gpus": 1})
    with pytest.raises(UserError, match="torch finds none"):
        finetune(make_settings(tmp_path), stage, EXAMPLES, tmp_path / "s")


@pytest.mark.parametrize(("precision", "share_lost"), [("float32", 1e-3), ("float16", 0.1)])
def test_small_lora_updates_survive_the_merge_into_half_precision_weights(tmp_path, precision, share_lost):
    stage = Stage(name="s", model=tiny_model(tmp_path, "llama"), precision=precision)
    model, _ = load_trainable(stage, Scale(), torch.bfloat16)
    layer = model.base_model.model.model.layers[0].mlp.up_proj
    torch.nn.init.normal_(layer.lora_B["default"].weight, std=2e-3)
    before, update = layer.weight.float(), layer.get_delta_weight("default")

    def lost(weight):
        return (weight.float() - before - update).norm() / update.norm()

    assert lost((before + update).bfloat16()) > 0.3
    merge_adapters(model, stage).save_pretrained(tmp_path / "merged")
    saved = load_file(tmp_path / "merged" / "model.safetensors")["model.layers.0.mlp.up_proj.weight"]
    assert lost(saved) < share_lost
    assert saved.dtype == getattr(torch, precision)


@pytest.mark.slow
def test_two_processes_train_one_model(train, tmp_path):
    train("llama", processes=2, epochs=20, mixed_precision=False)
    scores = Scorer(tmp_path / "s").score(EXAMPLES["query"].tolist(), EXAMPLES["product_text"].tolist())
    assert (scores.probabilities.argmax(axis=1) == EXAMPLES["grade"]).mean() > 0.9


def test_a_missing_model_or_too_many_layers_is_named(train, tmp_path):
    with pytest.raises(UserError, match="can't load the model"):
        finetune(
            make_settings(tmp_path), Stage(name="s", model=str(tmp_path / "no" / "such")), EXAMPLES, tmp_path / "s"
        )
    with pytest.raises(UserError, match="asks for 3 layers"):
        train("bert", layers=3)
