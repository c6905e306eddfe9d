"""The base of every block of settings: frozen, finite, and strict about its keys."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from relcascade.names import suggestion


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _knows_every_key(cls, data: Any) -> Any:
        known = list(cls.model_fields)
        if isinstance(data, dict) and (unknown := [key for key in data if key not in known]):
            raise ValueError(" ".join(f"unknown key '{key}'. {suggestion(key, known)}" for key in unknown))
        return data
