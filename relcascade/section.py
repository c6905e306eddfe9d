"""The base of every block of settings: frozen, finite, and strict about its keys."""

from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator


def suggestion(word: str, choices: list[str]) -> str:
    """The end of a message about an unknown name."""
    close = get_close_matches(word.lower(), choices, n=1)
    return f"Did you mean '{close[0]}'?" if close else f"Choose from: {', '.join(choices)}."


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _knows_every_key(cls, data: Any) -> Any:
        known = list(cls.model_fields)
        if isinstance(data, dict) and (unknown := [key for key in data if key not in known]):
            raise ValueError(" ".join(f"unknown key '{key}'. {suggestion(key, known)}" for key in unknown))
        return data
