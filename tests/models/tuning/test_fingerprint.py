import shutil
from pathlib import Path

import pytest

from relcascade.config.data import Template
from relcascade.config.stages import Stage, Training
from relcascade.models.tuning.finetune import finetune
from relcascade.models.tuning.fingerprint import fingerprint, moved_with_project, recipe
from tests.kit import colour_examples, make_settings, tiny_model

RELEASED = "2a862d607df7a490"  # What version 0.2.1 stored for these examples and settings.
STAGE = {"name": "s", "model": "hub/name", "layers": 2, "training": {"seed": 3}}


class LaterTraining(Training):
    weight_decay: float = 0.01


class LaterStage(Stage):
    training: LaterTraining = LaterTraining()


class LaterTemplate(Template):
    suffix: str = ""


def test_a_stored_fingerprint_outlasts_added_settings_until_one_is_used():
    def of(stage, template):
        return fingerprint(colour_examples(), recipe(stage, template))

    assert of(Stage(**STAGE), Template()) == of(LaterStage(**STAGE), LaterTemplate()) == RELEASED
    assert of(LaterStage(**STAGE | {"training": {"seed": 3, "weight_decay": 0}}), LaterTemplate()) != RELEASED
    assert of(LaterStage(**STAGE), LaterTemplate(suffix="!")) != RELEASED


@pytest.mark.parametrize(
    ("then", "now", "moved"),
    [
        ("/old/v1/bert", "/new/v1/bert", True),
        ("/old/v1/bert", "/new/v2/bert", False),
        ("/new/v1/bert", "/new/bert", False),
        ("/opt/v1/bert", "/opt/bert", False),
        ("hub/bert", "/new/bert", False),
    ],
)
def test_only_the_same_place_in_another_project_folder_is_a_move(then, now, moved):
    assert moved_with_project(then, now, Path("/new/models/s")) == moved


def test_a_moved_project_does_not_train_again(tmp_path):
    def train(project, examples):
        stage = Stage(name="s", model=str(project / "base"))
        return finetune(make_settings(project), stage, colour_examples(examples), project / "models" / "s")

    tiny_model(tmp_path / "old" / "base", "bert")
    assert train(tmp_path / "old", 32)
    shutil.move(tmp_path / "old", tmp_path / "new")
    assert [train(tmp_path / "new", 32), train(tmp_path / "new", 33)] == [False, True]
