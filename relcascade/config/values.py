"""Kinds of value that several sections hold."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, ValidationInfo


def beside_settings(location: str, info: ValidationInfo) -> str:
    """A relative path starts at the settings file, wherever the command runs."""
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


Location = Annotated[str, AfterValidator(beside_settings)]
Folder = Annotated[Location, AfterValidator(_local), Field(validate_default=True)]
FolderOrUrl = Annotated[Location, AfterValidator(_plain_url), Field(validate_default=True)]
Identifier = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$", max_length=64)]
Share = Annotated[float, Field(ge=0, le=1)]
SparkConf = dict[str, str | bool | int | float]
