"""Folders on this machine or in an object store, and atomic writes to their files."""

import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from datetime import datetime
from pathlib import Path

from pyarrow import fs

from relcascade.errors import UserError


def cache_folder() -> Path:
    """This user's cache on this host. It is safe to delete, because relcascade can rebuild all of it."""
    default = os.path.expanduser("~/.cache/relcascade")  # noqa: PTH111  # Path's raises for a user without a home.
    return Path(os.environ.get("RELCASCADE_CACHE") or default).absolute()


def is_url(location: str) -> bool:
    return "://" in location


@contextmanager
def atomic_write(path: Path, system: fs.FileSystem | None = None) -> Iterator[Path]:
    """Yields a temporary path to write to, and then moves it to `path`, so that no reader sees half a file."""
    system, path = (system, path) if system else (fs.LocalFileSystem(), path.absolute())
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.part")
    try:
        yield draft
        system.move(str(draft), str(path))
    finally:
        if system.get_file_info(str(draft)).is_file:
            system.delete_file(str(draft))


class Folder:
    """An object store's credentials and endpoint come from the environment. Listings skip hidden (dot) files."""

    def __init__(self, location: str | Path) -> None:
        self._location = str(location)
        if not is_url(self._location):
            self._system, self._path = fs.LocalFileSystem(), os.path.abspath(location)  # noqa: PTH100
            return
        try:
            self._system, self._path = fs.FileSystem.from_uri(self._location)
        except ValueError as error:
            raise UserError(f"relcascade can't open the folder {location}. Correct the URL: {error}") from error

    def __str__(self) -> str:
        return self._location

    def __truediv__(self, name: str) -> "Folder":
        child = copy(self)
        child._location, child._path = f"{self}/{name}", f"{self._path}/{name}"
        return child

    def _entries(self, kind: fs.FileType, recursive: bool) -> list[fs.FileInfo]:
        entries = self._system.get_file_info(fs.FileSelector(self._path, allow_not_found=True, recursive=recursive))
        return [entry for entry in entries if entry.type == kind and not entry.base_name.startswith(".")]

    def folders(self) -> list[str]:
        return sorted(entry.base_name for entry in self._entries(fs.FileType.Directory, recursive=False))

    def files(self) -> list[str]:
        """The relative paths of the files in this folder and all its subfolders."""
        return sorted(entry.path[len(self._path) + 1 :] for entry in self._entries(fs.FileType.File, recursive=True))

    def has(self, name: str) -> bool:
        return self._system.get_file_info(f"{self._path}/{name}").is_file

    def read(self, name: str) -> bytes:
        with self._system.open_input_stream(f"{self._path}/{name}", compression=None) as file:
            return file.readall()

    def digest(self, name: str) -> str:
        with self._system.open_input_file(f"{self._path}/{name}") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def write(self, name: str, content: bytes) -> None:
        path, system = Path(self._path, name), self._system
        if not is_url(self._location):
            system.create_dir(str(path.parent))
        with atomic_write(path, system) as draft, system.open_output_stream(str(draft), compression=None) as file:
            file.write(content)

    def copy_from(self, other: "Folder") -> None:
        for name in other.files():
            self._system.create_dir(f"{self._path}/{name}".rsplit("/", 1)[0])
            systems = {"source_filesystem": other._system, "destination_filesystem": self._system}
            fs.copy_files(f"{other._path}/{name}", f"{self._path}/{name}", **systems)

    def remove_if_older(self, moment: datetime) -> None:
        if all(entry.mtime < moment for entry in self._entries(fs.FileType.File, recursive=True)):
            self._system.delete_dir(self._path)
