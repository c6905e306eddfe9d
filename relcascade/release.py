"""A release: an immutable folder of weights, template, scale and routing policy, under one manifest."""

import hashlib
import json
import logging
import secrets
import shutil
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from relcascade.config import Precision, Template
from relcascade.errors import UserError
from relcascade.scale import Scale
from relcascade.section import Section

FORMAT_VERSION = 1
_MANIFEST = "release.json"
_LIVE = "LIVE"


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
    def certified(self) -> bool:
        return bool((self.evaluation.get("certificate") or {}).get("passed"))

    @property
    def checksum(self) -> str:
        """Of the whole manifest but the name, which ends with it."""
        return _hash(self.model_dump(mode="json", exclude={"name"}))[:8]


def _hash(data: object) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


def _digests(folder: Path) -> dict[str, str]:
    digests = {}
    for path in sorted(folder.rglob("*")):
        if path.is_file() and path.name != _MANIFEST and not path.name.startswith("."):
            with path.open("rb") as file:
                digests[path.relative_to(folder).as_posix()] = hashlib.file_digest(file, "sha256").hexdigest()
    return digests


def model_version(folder: Path, precision: Precision) -> str:
    """A hash of all that can change a stage's probabilities.

    The folder holds the weights, the tokenizer, and the card with the template and length limit.
    """
    return _hash([_digests(folder), precision])[:24]


class Releases:
    """The folder of all releases. Its file `LIVE` lists the promoted ones; new runs pin the last."""

    def __init__(self, root: str | Path) -> None:
        self._root = Path(root)

    def stage_folder(self, release: Release, stage: str) -> Path:
        return self._root / release.name / "stages" / stage

    def names(self) -> list[str]:
        return sorted(path.parent.name for path in self._root.glob(f"[0-9]*/{_MANIFEST}"))

    def add(self, draft: Release, models: Mapping[str, Path]) -> Release:
        """Copies each stage's model in and names the release. It appears whole or not at all."""
        building = self._root / f".building-{secrets.token_hex(4)}"
        for stage in draft.ladder:
            shutil.copytree(models[stage.name], building / "stages" / stage.name)
        release = draft.model_copy(update={"files": _digests(building)})
        release = release.model_copy(update={"name": f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{release.checksum}"})
        (building / _MANIFEST).write_text(release.model_dump_json(indent=1), encoding="utf-8")
        building.rename(self._root / release.name)
        return release

    def _promoted(self) -> list[str]:
        path = self._root / _LIVE
        return path.read_text(encoding="utf-8").split() if path.exists() else []

    def _set_promoted(self, names: list[str]) -> None:
        draft = self._root / f".{_LIVE}-{secrets.token_hex(4)}"
        draft.write_text("\n".join(names) + "\n", encoding="utf-8")
        draft.replace(self._root / _LIVE)

    def live_name(self) -> str | None:
        return next(reversed(self._promoted()), None)

    def previous_name(self) -> str:
        if len(names := self._promoted()) < 2:
            raise UserError("No release was live before this one. See `relcascade release list`, and promote one.")
        return names[-2]

    def promote(self, release: Release) -> None:
        self._set_promoted([*self._promoted(), release.name])

    def roll_back(self) -> None:
        self._set_promoted(self._promoted()[:-1])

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
            data = json.loads((self._root / name / _MANIFEST).read_bytes())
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
        """Reads every file, so call it once a run and not once a task."""
        if changed := set(_digests(self._root / release.name).items()) ^ set(release.files.items()):
            raise _damaged(release.name, min(changed)[0])


def _damaged(name: str, path: str) -> UserError:
    return UserError(
        f"Release {name} is damaged: {path} is not as it was built. "
        "Restore the folder, or run `relcascade calibrate` to build a new one."
    )
