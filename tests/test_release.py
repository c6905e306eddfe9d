import json
from pathlib import Path

import pytest
from pydantic import Field

from relcascade.config.data import Template
from relcascade.errors import UserError
from relcascade.release import Release, ReleasedStage, Releases, model_version
from relcascade.scoring.stage_models import usable_release
from tests.kit import make_settings


@pytest.fixture
def model(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "model.safetensors").write_text("weights")
    return tmp_path / "model"


@pytest.fixture
def release(tmp_path, model):
    settings, releases = make_settings(tmp_path), Releases(tmp_path / "releases")
    stage = ReleasedStage(name="only", model_version="v", precision="float32", seconds_per_pair=1, relative_cost=1)
    draft = Release(
        template=settings.template,
        scale=settings.scale,
        trained_stages=[stage],
        policy={"stages": (0,), "a": 0.5},
        evaluation={},
    )
    release = releases.add(draft, {"only": model})
    releases.promote(release)
    return release


def test_the_model_version_follows_files_and_precision(model):
    versions = {model_version(model, "float32"), model_version(model, "float32"), model_version(model, "float16")}
    (model / "tokenizer.json").write_text("other")
    assert len(versions | {model_version(model, "float32")}) == 3


def test_a_release_keeps_its_own_copy_of_the_weights(release, model, tmp_path):
    (model / "model.safetensors").write_text("retrained")
    assert usable_release(make_settings(tmp_path)).name == release.name


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("stages/only/model.safetensors", "weights", "weighs", "damaged: stages/only/model.safetensors"),
        ("release.json", "0.5", "0.6", "damaged: release.json"),
        ("release.json", "{title}", "{title}!", "damaged: release.json"),
        ("release.json", "{", "", "damaged: release.json"),
        ("release.json", '"format_version": 1', '"format_version": 99', "newer relcascade"),
    ],
)
def test_a_changed_file_is_refused(release, tmp_path, file, old, new, message):
    path = tmp_path / "releases" / release.name / file
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(UserError, match=message):
        usable_release(make_settings(tmp_path))


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"scale": {"names": ["no", "yes"]}}, r"another \[scale\]"),
        ({"template": {"product": "{title}."}}, r"another \[template\]"),
        ({"stages": [{"name": "other", "model": "m"}]}, "runs the stages only"),
        ({"storage": {"releases": "elsewhere"}}, "No release is live"),
    ],
)
def test_settings_that_do_not_fit_the_release_are_refused(release, tmp_path, sections, message):
    with pytest.raises(UserError, match=message):
        usable_release(make_settings(tmp_path, **sections))


class LaterTemplate(Template):
    suffix: str = ""


class LaterStage(ReleasedStage):
    device: str = "cpu"


class LaterRelease(Release):
    template: LaterTemplate
    trained_stages: tuple[LaterStage, ...] = Field(alias="ladder")
    note: str = "none"


@pytest.mark.parametrize("model_class", [Release, LaterRelease])
def test_a_manifest_of_format_1_loads_whatever_fields_were_added_since(tmp_path, monkeypatch, model_class):
    stored = Path(__file__).with_name("release_format_1.json").read_bytes()  # As version 0.2.1 wrote it.
    name = json.loads(stored)["name"]
    (tmp_path / name).mkdir()
    (tmp_path / name / "release.json").write_bytes(stored)
    monkeypatch.setattr("relcascade.release.Release", model_class)
    release = Releases(tmp_path).load(name)
    assert (type(release), release.stage_names, release.scale.names[-1]) == (model_class, ["only"], "Tr\u00e8s bon")


def test_a_manifest_with_later_fields_is_not_called_damaged(release, model, tmp_path):
    releases = Releases(tmp_path / "releases")
    later = releases.add(LaterRelease.model_validate(release.model_dump()), {"only": model})
    with pytest.raises(UserError, match="built by a newer relcascade"):
        releases.load(later.name)
