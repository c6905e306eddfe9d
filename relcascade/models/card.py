"""What a fine-tuned model was trained to read and to say, stored beside its weights."""

from pathlib import Path
from typing import Self

from relcascade.config import Split, Template
from relcascade.scale import Scale
from relcascade.section import Section

_FILE_NAME = "relcascade.json"


class Card(Section):
    template: Template
    scale: Scale
    split: Split
    max_length: int
    match_marks: bool
    base_model: str
    fingerprint: str  # of the examples and the settings: equal fingerprints need no second training
    distilled_from: str | None = None  # a fingerprint of the teacher's targets

    def save(self, folder: Path) -> None:
        (folder / _FILE_NAME).write_text(self.model_dump_json(indent=2), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls.model_validate_json((folder / _FILE_NAME).read_bytes())

    @staticmethod
    def exists(folder: Path) -> bool:
        return (folder / _FILE_NAME).is_file()
