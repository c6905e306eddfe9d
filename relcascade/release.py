"""Stores releases. A release is an immutable manifest, which holds a routing policy and names the stages' weights."""

import json
import logging
from collections.abc import Mapping
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import Field

from relcascade.config.data import Template
from relcascade.config.stages import Precision
from relcascade.errors import UserError
from relcascade.folders import Folder
from relcascade.scale import Scale
from relcascade.section import Section
from relcascade.weights import Digests, Weights, content_key, damaged_file, hash_json, model_version

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
_MANIFEST = "release.json"
_LIVE = "LIVE"
TRAININGS = "training"  # The examples and checkpoints of unfinished trainings.
_CANDIDATES = "candidates"  # Earlier versions uploaded unreleased models here.
_TIME_FORMAT = "%Y%m%d-%H%M%S"


class ReleasedStage(Section):
    name: str
    model_version: str
    precision: Precision
    seconds_per_pair: float
    relative_cost: float  # the price of a pair, divided by that on the largest stage
    # Format 1 has neither of these.
    dollars_per_pair: float | None = None
    reference: tuple[tuple[float, ...], ...] = ()  # the probabilities that it gave for the release's `reference_pairs`


class Release(Section):
    format_version: int = FORMAT_VERSION
    name: str = ""
    template: Template
    scale: Scale
    # This includes the stages that the policy skips, so that a later calibration can choose among all of them again.
    trained_stages: tuple[ReleasedStage, ...] = Field(alias="ladder")
    policy: dict[str, Any]  # a `cascade.policy.Policy`
    evaluation: dict[str, Any]
    reference_pairs: tuple[tuple[str, str], ...] = ()  # each a normalized query and a product text
    files: dict[str, str] = {}  # SHA-256 by `stages/STAGE/PATH`

    def digests(self, stage: str) -> Digests:
        prefix = f"stages/{stage}/"
        return {path.removeprefix(prefix): each for path, each in self.files.items() if path.startswith(prefix)}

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
    return hash_json({key: value for key, value in manifest.items() if key != "name"})[:8]


class Releases:
    """The folder of all releases. Its file `LIVE` lists the promoted ones in order, and new runs use the last."""

    def __init__(self, root: str | Path) -> None:
        self._root, self._weights = Folder(root), Weights(root)

    def stage_location(self, release: Release, stage: str) -> str:
        """The release's own folder for the stage if it has one, and otherwise the shared weights.

        It has one in format 1, after `copy`, and on any file system with hard links.
        """
        own = self._root / release.name / "stages" / stage
        return str(own if own.files() else self._weights.folder(release.digests(stage), stage))

    def drop_shared(self, before: datetime) -> None:
        """Deletes the weights that nothing refers to, and abandoned trainings, unless they were used since `before`."""
        for scratch in (self._root / TRAININGS, self._root / _CANDIDATES):
            for name in scratch.folders():
                (scratch / name).remove_if_older(before)
        if len(releases := self.readable()) < len(self.names()):
            log.warning("No weights are deleted, because a release that can't be read may need them.")
            return
        keys = {content_key(release.digests(stage.name)) for release in releases for stage in release.trained_stages}
        self._weights.drop_unused(keys, before)

    def names(self) -> list[str]:
        return [name for name in self._root.folders() if name[0].isdigit() and (self._root / name).has(_MANIFEST)]

    def add(self, draft: Release, models: Mapping[str, str | Path]) -> Release:
        """Stores any new weights, and names the release. The manifest comes last, so a partial one is never listed."""
        stored = {stage.name: self._weights.add(models[stage.name], stage.name) for stage in draft.trained_stages}
        for stage in draft.trained_stages:
            if model_version(stored[stage.name].digests, stage.precision) != stage.model_version:
                raise UserError(
                    f"Stage '{stage.name}' changed after it was measured. Run `relcascade calibrate` again."
                )
        files = {f"stages/{name}/{path}": each for name in stored for path, each in stored[name].digests.items()}
        release = draft.model_copy(update={"files": files})
        checksum = _checksum(json.loads(release.model_dump_json()))
        release = release.model_copy(update={"name": f"{datetime.now(UTC):{_TIME_FORMAT}}-{checksum}"})
        for name, model in stored.items():  # The links take no space, and make a copy of the folder a whole release.
            (self._root / release.name / "stages" / name).link_from(model.folder)
        (self._root / release.name).write(_MANIFEST, release.model_dump_json(indent=1).encode())
        return release

    def copy(self, release: Release, destination: str | Path) -> Folder:
        """Writes the release, with weights of its own, into another folder of releases."""
        self.verify(release)
        folder = Folder(destination) / release.name
        if folder.has(_MANIFEST):
            raise UserError(f"{folder} exists already. Delete it, or give another folder.")
        for stage in release.trained_stages:
            (folder / "stages" / stage.name).copy_from(Folder(self.stage_location(release, stage.name)))
        folder.write(_MANIFEST, (self._root / release.name).read(_MANIFEST))
        return folder

    def lock(self) -> AbstractContextManager[None]:
        """Hold this from reading which release is live until after `promote` or `roll_back`."""
        return (self._root / "locks").lock()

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
                log.warning("%s", error)
        return releases

    def verify(self, release: Release) -> None:
        """Hashes every local file, so call it once a run."""
        for stage in release.trained_stages:
            folder = Folder(self.stage_location(release, stage.name))
            if not folder.files():
                raise UserError(
                    f"Release {release.name} lacks the weights of stage '{stage.name}', which belong in {folder}. "
                    "Restore them. To move a release with its weights, use `relcascade release copy`."
                )
            if path := damaged_file(folder, release.digests(stage.name)):
                raise _damaged(release.name, f"stages/{stage.name}/{path}")


def _too_new(name: str) -> UserError:
    return UserError(f"Release {name} was built by a newer relcascade. Upgrade relcascade to use it.")


def _damaged(name: str, path: str) -> UserError:
    return UserError(
        f"Release {name} is damaged: {path} is not as it was built. "
        "Restore the folder, or run `relcascade calibrate` to build a new one."
    )
