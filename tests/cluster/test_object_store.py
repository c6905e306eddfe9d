"""Training, releases and their lock in a real S3 store, without Spark."""

import secrets
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from pyarrow import fs

from relcascade import Cascade
from relcascade.folders import Folder
from relcascade.release import Releases
from relcascade.scoring.stage_models import require_matching_settings, trained_model
from relcascade.training.train import train_stage
from tests.cluster.conftest import listens, program, until
from tests.inbox import free_port
from tests.kit import add_release, colour_examples, make_settings, tiny_model

pytestmark = pytest.mark.long

RELEASES = "s3://bucket/releases"
PAIRS = colour_examples(20).rename(columns={"product_text": "title"})


@pytest.fixture(scope="module", autouse=True)
def store(tmp_path_factory):
    port, folder = free_port(), tmp_path_factory.mktemp("store")
    ports = [f"-{part}.port{kind}={free_port()}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
    ports += [f"-s3.port={port}", f"-s3.port.grpc={free_port()}", "-s3.port.iceberg=0"]
    command = [program("weed"), "server", "-s3", "-ip=127.0.0.1", f"-dir={folder}", "-volume.max=0", *ports]
    login = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": secrets.token_hex(), "AWS_REGION": "us-east-1"}
    login |= {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}", "AWS_EC2_METADATA_DISABLED": "true"}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in login.items():
            patch.setenv(name, value)
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([*command, "-master.volumeSizeLimitMB=16"], cwd=folder, **quiet) as server:
            try:
                until(lambda: listens(port), 120, "the store")
                endpoint = login["AWS_ENDPOINT_URL"]
                fs.S3FileSystem(endpoint_override=endpoint, allow_bucket_creation=True).create_dir("bucket")
                yield
            finally:
                server.kill()


def stored_models():
    return [path for path in Folder(RELEASES).files() if path.endswith(".safetensors")]


def test_one_host_trains_and_another_builds_releases_without_moving_the_weights(tmp_path, monkeypatch):
    stages = [{"name": "only", "model": tiny_model(tmp_path / "base", "bert"), "training": {"checkpoint_steps": 2}}]
    first, second = (make_settings(tmp_path / host, stages=stages, storage={"releases": RELEASES}) for host in "ab")
    monkeypatch.setenv("RELCASCADE_CACHE", str(cache := tmp_path / "cache"))
    train_stage(first, None, "local[1]", colour_examples(), first.stages[0])
    require_matching_settings(second, model := trained_model(second, second.stages[0]))
    assert not list(cache.rglob("*.safetensors"))
    releases, release = Releases(RELEASES), add_release(second, {"only": model.folder})
    with monkeypatch.context() as patch:
        patch.delattr(Folder, "copy_from")
        patch.delattr(Folder, "digest")
        again = releases.add(release.model_copy(update={"evaluation": {"pairs": 1}}), {"only": model.location})
    assert len(stored_models()) == 1
    copied = releases.copy(again, tmp_path / "copy")
    assert Cascade.load(str(copied)).label(PAIRS).equals(Cascade.load(RELEASES).label(PAIRS))
    for count in (100, 101):
        train_stage(second, None, "local[1]", colour_examples(count), second.stages[0])
    releases.drop_shared(datetime.now(UTC) + timedelta(hours=1))
    assert len(stored_models()) == 2  # The releases' model, and the latest.
    releases.verify(release)


def test_the_lock_admits_one_writer_at_a_time():
    def count(_):
        with (folder / "locks").lock():
            folder.write("count", folder.read("count") + b"x")

    (folder := Folder("s3://bucket/counting")).write("count", b"")
    list(ThreadPoolExecutor(6).map(count, range(12)))
    assert folder.read("count") == b"x" * 12
