"""Validated types that the sections of the settings use."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, ValidationInfo


def resolve_path(location: str, info: ValidationInfo) -> str:
    """Resolves a relative path against the folder of the settings file, not against the working directory."""
    if "://" in location or not info.context:
        return location
    return os.path.normpath(info.context["folder"] / Path(location).expanduser())


def _local(location: str) -> str:
    if "://" in location:
        raise ValueError("must be a folder on a mounted file system, not a URL")
    return location


def _plain_url(location: str) -> str:
    if "://" in location and set("@?") & set(location):
        raise ValueError("must be a plain URL such as s3://bucket/folder: give keys and endpoints in the environment")
    return location.rstrip("/")


def _postgresql_without_password(uri: str) -> str:
    if not uri.startswith("jdbc:postgresql://") or "password" in uri.lower() or "@" in uri:
        raise ValueError(
            "write it as jdbc:postgresql://HOST:5432/DATABASE, with the login in RELCASCADE_CATALOG_USER "
            "and RELCASCADE_CATALOG_PASSWORD"
        )
    return uri


CatalogUri = Annotated[str, AfterValidator(_postgresql_without_password)]
Location = Annotated[str, AfterValidator(resolve_path)]
Folder = Annotated[Location, AfterValidator(_local), Field(validate_default=True)]
FolderOrUrl = Annotated[Location, AfterValidator(_plain_url), Field(validate_default=True)]
Identifier = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$", max_length=64)]
Share = Annotated[float, Field(ge=0, le=1)]
SparkConf = dict[str, str | bool | int | float]
