import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from pydantic import Field

from relcascade import Cascade
from relcascade.config.data import Template
from relcascade.errors import UserError
from relcascade.folders import Folder
from relcascade.release import Release, ReleasedStage, Releases
from relcascade.scoring.stage_models import trained_model, usable_release
from relcascade.weights import Weights, hash_json, model_version
from tests.kit import add_release, colour_examples, make_settings

TOMORROW = datetime.now(UTC) + timedelta(days=1)


@pytest.fixture
def model(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "model.safetensors").write_text("weights")
    return tmp_path / "model"


@pytest.fixture
def releases(tmp_path):
    return Releases(tmp_path / "releases")


@pytest.fixture
def build(tmp_path, model, releases):
    def add(a=0.5):
        settings, version = make_settings(tmp_path), model_version(Folder(model).digests(), "float32")
        stage = {"name": "only", "precision": "float32", "seconds_per_pair": 1, "relative_cost": 1}
        draft = Release(
            template=settings.template,
            scale=settings.scale,
            trained_stages=[stage | {"model_version": version}],
            policy={"stages": (0,), "a": a},
            evaluation={},
        )
        return releases.add(draft, {"only": model})

    return add


@pytest.fixture
def release(build, releases):
    releases.promote(release := build())
    return release


def stored_weights(tmp_path):
    """The content of each weights file in the store, counting a file with several links once."""
    files = {path.stat().st_ino: path for path in (tmp_path / "releases").rglob("*.safetensors")}
    return sorted(path.read_text() for path in files.values())


def test_the_model_version_follows_files_and_precision(model):
    versions = {model_version(Folder(model).digests(), precision) for precision in ("float32", "float32", "float16")}
    (model / "tokenizer.json").write_text("other")
    assert len(versions | {model_version(Folder(model).digests(), "float32")}) == 3


def test_releases_share_one_copy_of_the_weights_which_training_can_not_change(release, build, model, tmp_path):
    build(0.6)
    (model / "model.safetensors").write_text("retrained")
    assert stored_weights(tmp_path) == ["weights"]
    assert usable_release(make_settings(tmp_path)).name == release.name


def test_a_training_does_not_change_the_model_that_a_calibration_has_taken(models, tmp_path):
    shutil.copytree(models["encoder"], tmp_path / "models" / "encoder")
    settings = make_settings(tmp_path, stages=[{"name": "encoder", "model": "bert", "max_length": 32}])
    taken = trained_model(settings, settings.stages[0])
    shutil.copy(models["large"] / "model.safetensors", tmp_path / "models" / "encoder")
    assert model_version(Folder(taken.location).digests(), taken.precision) == taken.version
    assert trained_model(settings, settings.stages[0]).version != taken.version


def test_weights_are_never_released_under_the_version_of_others(release, releases, model):
    (model / "model.safetensors").write_text("retrained")
    with pytest.raises(UserError, match="'only' changed after it was measured"):
        releases.add(release, {"only": model})


def test_a_copy_of_a_releases_folder_is_whole(release, tmp_path):
    shutil.copytree(tmp_path / "releases" / release.name, tmp_path / "copy" / release.name, symlinks=True)
    shutil.rmtree(tmp_path / "releases")
    assert usable_release(make_settings(tmp_path, storage={"releases": "copy"}), release.name).files == release.files


def test_without_hard_links_a_release_uses_the_shared_weights_and_is_copied_by_a_command(
    build, releases, tmp_path, monkeypatch
):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(Path, "hardlink_to", refuse)
    name, elsewhere = build().name, make_settings(tmp_path, storage={"releases": "copy"})
    assert Folder(tmp_path / "releases" / name).files() == ["release.json"]
    release = usable_release(make_settings(tmp_path), name)
    shutil.copytree(tmp_path / "releases" / name, tmp_path / "copy" / name)
    with pytest.raises(UserError, match=r"lacks the weights of stage 'only'.*release copy"):
        usable_release(elsewhere, name)
    with pytest.raises(UserError, match="exists already"):
        releases.copy(release, tmp_path / "copy")
    shutil.rmtree(tmp_path / "copy")
    releases.copy(release, tmp_path / "copy")
    assert usable_release(elsewhere, name) == release


def test_a_new_release_does_not_inherit_damaged_weights(release, releases, build):
    Path(releases.stage_location(release, "only"), "model.safetensors").write_text("damaged")
    assert Path(releases.stage_location(build(0.6), "only"), "model.safetensors").read_text() == "weights"


def test_maintenance_deletes_only_old_weights_that_nothing_refers_to(release, releases, model, tmp_path):
    weights = Weights(tmp_path / "releases")
    for content in ("abandoned", "latest"):
        (model / "model.safetensors").write_text(content)
        weights.set_latest("models", "only", weights.add(model, "only"))
    (Folder(tmp_path) / "releases/training/killed").write("model.safetensors", b"checkpoint")
    releases.drop_shared(TOMORROW - timedelta(days=2))
    assert stored_weights(tmp_path) == ["abandoned", "checkpoint", "latest", "weights"]
    (manifest := tmp_path / "releases" / release.name / "release.json").write_text(manifest.read_text() + "}")
    releases.drop_shared(TOMORROW)
    assert stored_weights(tmp_path) == ["abandoned", "latest", "weights"]
    manifest.write_text(manifest.read_text()[:-1])
    shutil.rmtree(manifest.with_name("stages"))
    releases.drop_shared(TOMORROW)
    assert stored_weights(tmp_path) == ["latest", "weights"]
    manifest.unlink()
    releases.drop_shared(TOMORROW)
    assert stored_weights(tmp_path) == ["latest"]


def test_promotions_at_once_are_all_kept_and_a_dead_process_does_not_hold_the_lock(release, releases, tmp_path):
    def promote(_):
        with releases.lock():
            releases.promote(release)

    (Folder(tmp_path) / "releases/locks").write("dead", b"")
    os.utime(tmp_path / "releases/locks/dead", (0, time.time() - 301))
    list(ThreadPoolExecutor(8).map(promote, range(16)))
    assert len(releases.promoted()) == 17


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("stages/only/model.safetensors", "weights", "weighs", "damaged: stages/only/model.safetensors"),
        ("release.json", "0.5", "0.6", "damaged: release.json"),
        ("release.json", "{title}", "{title}!", "damaged: release.json"),
        ("release.json", "{", "", "damaged: release.json"),
        ("release.json", '"format_version": 2', '"format_version": 99', "newer relcascade"),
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
@pytest.mark.parametrize(
    ("version", "place"),
    [(1, "{name}/stages/only"), (2, "weights/758bed0194f35c144d1db505/only")],
    ids=["format 1", "format 2"],
)
def test_a_stored_release_loads_whatever_fields_were_added_since(tmp_path, monkeypatch, model_class, version, place):
    stored = Path(__file__).with_name(f"release_format_{version}.json").read_bytes()  # As that format first wrote it.
    name, releases = json.loads(stored)["name"], Releases(tmp_path)
    (Folder(tmp_path) / name).write("release.json", stored)
    (Folder(tmp_path) / place.format(name=name)).write("model.safetensors", b"weights")
    monkeypatch.setattr("relcascade.release.Release", model_class)
    releases.drop_shared(TOMORROW)
    releases.verify(release := releases.load(name))
    assert (type(release), release.stage_names, release.scale.names[-1]) == (model_class, ["only"], "Tr\u00e8s bon")


def test_a_release_of_format_1_grades_as_before(models, tmp_path):
    models = {"encoder": models["encoder"]}
    release = add_release(make_settings(tmp_path), models)
    layout = json.loads(Path(__file__).with_name("release_format_1.json").read_bytes())
    old = {key: value for key, value in json.loads(release.model_dump_json()).items() if key in layout}
    old |= {"format_version": 1, "ladder": [{key: old["ladder"][0][key] for key in layout["ladder"][0]}]}
    del old["name"]
    folder = tmp_path / "old" / f"20270105-192335-{hash_json(old)[:8]}"
    shutil.copytree(models["encoder"], folder / "stages" / "encoder")
    (folder / "release.json").write_text(json.dumps(old | {"name": folder.name}))
    pairs = colour_examples(20).rename(columns={"product_text": "title"})
    assert Cascade.load(folder).label(pairs).equals(Cascade.load(tmp_path / "releases").label(pairs))


def test_a_manifest_with_later_fields_is_not_called_damaged(release, releases, model):
    later = releases.add(LaterRelease.model_validate(release.model_dump()), {"only": model})
    with pytest.raises(UserError, match="built by a newer relcascade"):
        releases.load(later.name)
