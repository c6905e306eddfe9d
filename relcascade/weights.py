"""Stores each model once, under a hash of its files, where releases and every host can read it."""

import hashlib
import json
import logging
from collections.abc import Collection, Mapping
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from relcascade.config.stages import Precision
from relcascade.folders import Folder, is_url

log = logging.getLogger(__name__)

Digests = Mapping[str, str]  # Each file's SHA-256, by its path in a model's folder.


def hash_json(data: object) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


def content_key(digests: Digests) -> str:
    return hash_json(digests)[:24]


def model_version(digests: Digests, precision: Precision) -> str:
    """Hashes all that can change a stage's probabilities: its precision, weights, tokenizer and model card."""
    return hash_json([digests, precision])[:24]


def damaged_file(folder: Folder, digests: Digests) -> str | None:
    """Names a file that is missing, extra or changed. It only lists remote files, which each download checks."""
    found = {path: digests.get(path, "") for path in folder.files()} if is_url(str(folder)) else folder.digests()
    return min((path for path, _ in set(found.items()) ^ set(digests.items())), default=None)


class StoredModel(NamedTuple):
    folder: Folder
    digests: Digests


class Weights:
    """`weights/KEY/STAGE` is a model, and `weights/KEY/STAGE.json` lists its files once they are all there.

    A model that has no copy in a project's folder of models is named by the file `trained/THAT_FOLDER/STAGE`.
    """

    def __init__(self, releases: str | Path) -> None:
        self._root, self._trained = Folder(releases) / "weights", Folder(releases) / "trained"

    def folder(self, digests: Digests, stage: str) -> Folder:
        return self._root / content_key(digests) / stage

    def add(self, source: str | Path, stage: str) -> StoredModel:
        """Copies a model in, unless it is there and intact. The source must not change meanwhile."""
        *_, key, _ = f"/{source}".split("/")
        if str(source) == str(self._root / key / stage):
            return self._mark_used(self._digests(key, stage), stage)
        digests = Folder(source).digests()
        if not self._is_intact(content_key(digests), stage):
            log.info("Storing the weights of stage %s in %s", stage, self.folder(digests, stage))
            self.folder(digests, stage).copy_from(Folder(source))
        return self._mark_used(digests, stage)

    def _digests(self, key: str, stage: str) -> Digests:
        return json.loads((self._root / key).read(f"{stage}.json"))

    def _is_intact(self, key: str, stage: str) -> bool:
        home = self._root / key
        return home.has(f"{stage}.json") and not damaged_file(home / stage, self._digests(key, stage))

    def _mark_used(self, digests: Digests, stage: str) -> StoredModel:
        """Writes the list anew, so that maintenance spares a model that a release is about to refer to."""
        (self._root / content_key(digests)).write(f"{stage}.json", json.dumps(digests).encode())
        return StoredModel(self.folder(digests, stage), digests)

    def set_latest(self, models: str, stage: str, model: StoredModel | None) -> None:
        """Records the stage's latest model for the project whose `storage.models` is `models`, or forgets it."""
        pointers = self._trained / Path(models).name
        if model:
            pointers.write(stage, content_key(model.digests).encode())
        else:
            pointers.remove(stage)

    def latest(self, models: str, stage: str) -> Folder | None:
        """None if no model was recorded, or if its files are lost, so that it must be trained again."""
        pointers = self._trained / Path(models).name
        if pointers.has(stage) and self._is_intact(key := pointers.read(stage).decode(), stage):
            return self._root / key / stage
        return None

    def drop_unused(self, released: Collection[str], before: datetime) -> None:
        """Deletes the models that are neither a stage's latest nor among the `released` keys, nor used since then."""
        latest = {self._trained.read(pointer).decode() for pointer in self._trained.files()}
        for key in set(self._root.folders()) - {*released, *latest}:
            if (self._root / key).remove_if_older(before):
                log.info("Deleted the weights %s, to which nothing refers.", key)
