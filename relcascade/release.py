"""A release: an immutable folder of weights, template, scale and routing policy, under one manifest."""

import hashlib
import json
import logging
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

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
_BUILT = "%Y%m%d-%H%M%S"


class ReleasedStage(Section):
    name: str
    model_version: str
    precision: Precision
    seconds_per_pair: float
    relative_cost: float  # seconds_per_pair over that of the largest stage


class Release(Section):
    format_version: int = FORMAT_VERSION
    name: str = ""
    template: Template
    scale: Scale
    ladder: tuple[ReleasedStage, ...]  # every trained stage, so that a later calibration can choose anew
    policy: dict[str, Any]  # a `cascade.policy.Policy`
    evaluation: dict[str, Any]
    files: dict[str, str] = {}  # SHA-256 by path in the folder

    @property
    def stages(self) -> list[ReleasedStage]:
        """Those that the policy runs."""
        return [self.ladder[number] for number in self.policy["stages"]]

    @property
    def stage_names(self) -> list[str]:
        return [stage.name for stage in self.stages]

    @property
    def reach(self) -> list[float]:
        """For each of `stages`, the share of held-out pairs that came so far."""
        exits = self.evaluation.get("exits", {})
        left = [exits[name]["share"] if name in exits else 0 for name in self.stage_names]
        return [max(1 - sum(left[:number]), 1e-9) for number in range(len(left))]

    @property
    def built_at(self) -> datetime:
        return datetime.strptime(self.name.rsplit("-", 1)[0], _BUILT).replace(tzinfo=UTC)

    @property
    def certified(self) -> bool:
        return bool((self.evaluation.get("certificate") or {}).get("passed"))

    @property
    def checksum(self) -> str:
        """Of the whole manifest but the name, which ends with it."""
        return _hash(self.model_dump(mode="json", exclude={"name"}))[:8]


def _hash(data: object) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


def _digests(folder: Folder) -> dict[str, str]:
    return {path: folder.digest(path) for path in folder.files() if path.split("/")[-1] != _MANIFEST}


def model_version(folder: Path, precision: Precision) -> str:
    """A hash of all that can change a stage's probabilities.

    The folder holds the weights, the tokenizer, and the card with the template and length limit.
    """
    return _hash([_digests(Folder(folder)), precision])[:24]


class Releases:
    """The folder of all releases. Its file `LIVE` lists the promoted ones; new runs pin the last."""

    def __init__(self, root: str | Path) -> None:
        self._root = Folder(root)

    def stage_location(self, release: Release, stage: str) -> str:
        return str(self._root / release.name / "stages" / stage)

    def share(self, model: Path, version: str) -> str:
        """Where executors find a model that is in no release yet: the store, if releases are in one."""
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
        """Copies each stage's model in and names the release. Until its manifest follows, it is no release."""
        folders = {f"stages/{stage.name}": Folder(models[stage.name]) for stage in draft.ladder}
        files = {f"{place}/{path}": each for place, model in folders.items() for path, each in _digests(model).items()}
        release = draft.model_copy(update={"files": files})
        release = release.model_copy(update={"name": f"{datetime.now(UTC):{_BUILT}}-{release.checksum}"})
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
            raise UserError("No release was live before this one. See `relcascade release list`, and promote one.")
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
                raise UserError(f"Release {name} was built by a newer relcascade. Upgrade this one.")
            release = Release.model_validate(data)
        except (ValueError, KeyError, TypeError) as error:
            raise _damaged(name, _MANIFEST) from error
        if release.name != name or not name.endswith(release.checksum):
            raise _damaged(name, _MANIFEST)
        return release

    def readable(self) -> list[Release]:
        """One damaged release must not hide the others."""
        releases = []
        for name in self.names():
            try:
                releases.append(self.load(name))
            except UserError as error:
                logging.getLogger(__name__).warning("%s", error)
        return releases

    def verify(self, release: Release) -> None:
        """Reads every local file, so call it once a run. In a store it only lists them: a host checks its fetch."""
        folder = self._root / release.name
        if is_url(str(folder)):
            found = {path: release.files.get(path, "") for path in folder.files() if path != _MANIFEST}
        else:
            found = _digests(folder)
        if changed := set(found.items()) ^ set(release.files.items()):
            raise _damaged(release.name, min(changed)[0])


def _damaged(name: str, path: str) -> UserError:
    return UserError(
        f"Release {name} is damaged: {path} is not as it was built. "
        "Restore the folder, or run `relcascade calibrate` to build a new one."
    )
