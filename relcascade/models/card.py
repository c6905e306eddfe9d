"""Describes a fine-tuned model, so that callers can check it without loading its weights."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from filelock import FileLock

from relcascade.config.data import Split, Template
from relcascade.config.stages import Precision, Stage
from relcascade.folders import Folder
from relcascade.models import CARD_FILE
from relcascade.models.fetch import local_model
from relcascade.scale import Scale
from relcascade.section import Section


@dataclass(frozen=True)
class StageModel:
    """All that an executor needs to load a stage's model."""

    stage: Stage
    location: str
    precision: Precision
    version: str

    @property
    def folder(self) -> Path:
        return local_model(self.location, self.version, self.precision)


class Card(Section):
    """The input format, grade scale and settings that a model was trained with. It is stored beside the weights."""

    template: Template
    scale: Scale
    split: Split
    max_length: int
    match_marks: bool
    base_model: str
    kept_layers: list[int]
    fingerprint: str  # a hash of the examples and the settings; while it stays the same, training is skipped
    distilled_from: str | None = None  # a hash of the teacher's labels

    @property
    def training_id(self) -> str:
        """Names the checkpoints from which this training can resume."""
        return f"{self.fingerprint}-{self.distilled_from}"

    def save(self, folder: Path) -> None:
        (folder / CARD_FILE).write_text(self.model_dump_json(indent=2), encoding="utf-8")

    @classmethod
    def load(cls, location: str | Path) -> Self:
        return cls.model_validate_json(Folder(location).read(CARD_FILE))

    @staticmethod
    def exists(folder: Path) -> bool:
        return (folder / CARD_FILE).is_file()


def model_lock(folder: Path) -> FileLock:
    """Training holds this while it replaces the model in `folder`, and so does whoever copies that model."""
    return FileLock(folder.with_name(f".{folder.name}.lock"))
