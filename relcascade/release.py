"""Stores releases. A release is an immutable folder with the stages' weights, a routing policy and a manifest."""

import hashlib
import json
import logging
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import Field

from relcascade.config.data import Template
from relcascade.config.stages import Precision
from relcascade.errors import UserError
from relcascade.folders import Folder, is_url
from relcascade.scale import Scale
from relcascade.section import Section

FORMAT_VERSION = 1
_MANIFEST = "release.json"
_LIVE = "LIVE"
_CANDIDATES = "candidates"
_TIME_FORMAT = "%Y%m%d-%H%M%S"


class ReleasedStage(Section):
    name: str
    model_version: str
    precision: Precision
    seconds_per_pair: float
    relative_cost: float  # seconds_per_pair divided by that of the largest stage


class Release(Section):
    format_version: int = FORMAT_VERSION
    name: str = ""
    template: Template
    scale: Scale
    # This includes the stages that the policy skips, so that a later calibration can choose among all of them again.
    trained_stages: tuple[ReleasedStage, ...] = Field(alias="ladder")
    policy: dict[str, Any]  # a `cascade.policy.Policy`
    evaluation: dict[str, Any]
    files: dict[str, str] = {}  # SHA-256 by path in the folder

    @property
    def stages(self) -> list[ReleasedStage]:
        """The stages that the policy runs, in order."""
        return [self.trained_stages[number] for number in self.policy["stages"]]

    @property
    def stage_names(self) -> list[str]:
        return [stage.name for stage in self.stages]

    @property
    def shares_reaching(self) -> list[float]:
        """The share of the held-out pairs that reached each of `stages`."""
        exits = self.evaluation.get("exits", {})
        exit_shares = [exits[name]["share"] if name in exits else 0 for name in self.stage_names]
        return [max(1 - sum(exit_shares[:number]), 1e-9) for number in range(len(exit_shares))]

    @property
    def built_at(self) -> datetime:
        return datetime.strptime(self.name.rsplit("-", 1)[0], _TIME_FORMAT).replace(tzinfo=UTC)

    @property
    def certified(self) -> bool:
        return bool((self.evaluation.get("certificate") or {}).get("passed"))


def _checksum(manifest: Mapping[str, Any]) -> str:
    """Hashes the manifest's stored JSON. It leaves out the name, because the name ends with this checksum.

    We don't hash a loaded `Release`, which would also hold the defaults of fields that later versions added.
    """
    return _hash({key: value for key, value in manifest.items() if key != "name"})[:8]


def _hash(data: object) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


def _digests(folder: Folder) -> dict[str, str]:
    return {path: folder.digest(path) for path in folder.files() if path.split("/")[-1] != _MANIFEST}


def model_version(folder: Path, precision: Precision) -> str:
    """Hashes all that can change a stage's probabilities: its precision, weights, tokenizer and model card."""
    return _hash([_digests(Folder(folder)), precision])[:24]


class Releases:
    """The folder of all releases. Its file `LIVE` lists the promoted ones in order, and new runs use the last."""

    def __init__(self, root: str | Path) -> None:
        self._root = Folder(root)

    def stage_location(self, release: Release, stage: str) -> str:
        return str(self._root / release.name / "stages" / stage)

    def share(self, model: Path, version: str) -> str:
        """Returns where executors can read an unreleased model. If releases are in an object store, it uploads it."""
        if not is_url(str(self._root)):
            return str(model)
        shared = self._root / _CANDIDATES / version / model.name
        shared.copy_from(Folder(model))
        return str(shared)

    def drop_shared(self, before: datetime) -> None:
        candidates = self._root / _CANDIDATES
        for version in candidates.folders():
            (candidates / version).remove_if_older(before)

    def names(self) -> list[str]:
        return [name for name in self._root.folders() if name[0].isdigit() and (self._root / name).has(_MANIFEST)]

    def add(self, draft: Release, models: Mapping[str, Path]) -> Release:
        """Copies the models in and names the release. The manifest comes last, so a partial copy is never listed."""
        folders = {f"stages/{stage.name}": Folder(models[stage.name]) for stage in draft.trained_stages}
        files = {f"{place}/{path}": each for place, model in folders.items() for path, each in _digests(model).items()}
        release = draft.model_copy(update={"files": files})
        checksum = _checksum(json.loads(release.model_dump_json()))
        release = release.model_copy(update={"name": f"{datetime.now(UTC):{_TIME_FORMAT}}-{checksum}"})
        for place, model in folders.items():
            (self._root / release.name / place).copy_from(model)
        (self._root / release.name).write(_MANIFEST, release.model_dump_json(indent=1).encode())
        return release

    def promoted(self) -> list[str]:
        return self._root.read(_LIVE).decode().split() if self._root.has(_LIVE) else []

    def _set_promoted(self, names: list[str]) -> None:
        self._root.write(_LIVE, "".join(f"{name}\n" for name in names).encode())

    def live_name(self) -> str | None:
        return next(reversed(self.promoted()), None)

    def previous_name(self) -> str:
        if len(names := self.promoted()) < 2:
            raise UserError("No release was live before this one. Promote one from `relcascade release list`.")
        return names[-2]

    def promote(self, release: Release) -> None:
        self._set_promoted([*self.promoted(), release.name])

    def roll_back(self) -> None:
        self._set_promoted(self.promoted()[:-1])

    def load(self, name: str | None = None) -> Release:
        """The manifest of the named release, or of the live one."""
        name = name or self.live_name()
        if name is None:
            raise UserError(f"No release is live in {self._root}. Run `relcascade train`, then `relcascade calibrate`.")
        if name not in self.names():
            raise UserError(
                f"There is no release '{name}' in {self._root}. It holds: {', '.join(self.names()) or 'none'}. "
                "Restore the folder, or run `relcascade calibrate`."
            )
        try:
            data = json.loads((self._root / name).read(_MANIFEST))
            if data["format_version"] > FORMAT_VERSION:
                raise _too_new(name)
            if data["name"] != name or not name.endswith(_checksum(data)):
                raise _damaged(name, _MANIFEST)
        except (ValueError, KeyError, TypeError) as error:
            raise _damaged(name, _MANIFEST) from error
        try:
            return Release.model_validate(data)
        except ValueError as error:  # The checksum is right, so the unknown fields come from a newer version.
            raise _too_new(name) from error

    def readable(self) -> list[Release]:
        """Loads the releases that can be read, and warns of the others, so one damaged release can't hide the rest."""
        releases = []
        for name in self.names():
            try:
                releases.append(self.load(name))
            except UserError as error:
                logging.getLogger(__name__).warning("%s", error)
        return releases

    def verify(self, release: Release) -> None:
        """Hashes every local file, so call it once a run. It only lists remote files, which each download checks."""
        folder = self._root / release.name
        if is_url(str(folder)):
            found = {path: release.files.get(path, "") for path in folder.files() if path != _MANIFEST}
        else:
            found = _digests(folder)
        if changed := set(found.items()) ^ set(release.files.items()):
            raise _damaged(release.name, min(changed)[0])


def _too_new(name: str) -> UserError:
    return UserError(f"Release {name} was built by a newer relcascade. Upgrade relcascade to use it.")


def _damaged(name: str, path: str) -> UserError:
    return UserError(
        f"Release {name} is damaged: {path} is not as it was built. "
        "Restore the folder, or run `relcascade calibrate` to build a new one."
    )
