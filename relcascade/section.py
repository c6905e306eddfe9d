"""The base class of settings and stored manifests. It is immutable, and rejects unknown keys, NaN and infinity."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from relcascade.names import suggestion


class Section(BaseModel):
    """A field's alias is its key in stored releases, which must not change when the field is renamed."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        defer_build=True,
        validate_by_name=True,
        serialize_by_alias=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, data: Any) -> Any:
        known = [*cls.model_fields, *(field.alias for field in cls.model_fields.values() if field.alias)]
        if isinstance(data, dict) and (unknown := [key for key in data if key not in known]):
            raise ValueError(" ".join(f"unknown key '{key}'. {suggestion(key, known)}" for key in unknown))
        return data
