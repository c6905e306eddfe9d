"""A folder on this machine or in an object store."""

import hashlib
import os
import secrets
from datetime import datetime
from pathlib import Path

from pyarrow import fs

from relcascade.errors import UserError


def cache_folder() -> Path:
    """This user's, on this host. All in it can be made again."""
    default = os.path.expanduser("~/.cache/relcascade")  # noqa: PTH111  # Path's raises for a user without a home.
    return Path(os.environ.get("RELCASCADE_CACHE") or default).absolute()


def is_url(location: str) -> bool:
    return "://" in location


class Folder:
    """A store's keys and endpoint come from the environment. Files whose names start with a dot are left out."""

    def __init__(self, location: str | Path) -> None:
        self._location = str(location)
        if not is_url(self._location):
            self._system, self._path = fs.LocalFileSystem(), os.path.abspath(location)  # noqa: PTH100
            return
        try:
            self._system, self._path = fs.FileSystem.from_uri(self._location)
        except ValueError as error:
            raise UserError(f"{location} is no folder that relcascade can open: {error}") from error

    def __str__(self) -> str:
        return self._location

    def __truediv__(self, name: str) -> "Folder":
        child = Folder.__new__(Folder)
        child._location, child._system, child._path = f"{self}/{name}", self._system, f"{self._path}/{name}"
        return child

    def _entries(self, kind: fs.FileType, recursive: bool) -> list[fs.FileInfo]:
        entries = self._system.get_file_info(fs.FileSelector(self._path, allow_not_found=True, recursive=recursive))
        return [entry for entry in entries if entry.type == kind and not entry.base_name.startswith(".")]

    def folders(self) -> list[str]:
        return sorted(entry.base_name for entry in self._entries(fs.FileType.Directory, recursive=False))

    def files(self) -> list[str]:
        """At any depth."""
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
        """The file changes at once or not at all."""
        draft = f"{self._path}/.{name}-{secrets.token_hex(4)}"
        with self._system.open_output_stream(draft, compression=None) as file:
            file.write(content)
        self._system.move(draft, f"{self._path}/{name}")

    def copy_from(self, other: "Folder") -> None:
        for name in other.files():
            self._system.create_dir(f"{self._path}/{name}".rsplit("/", 1)[0])
            systems = {"source_filesystem": other._system, "destination_filesystem": self._system}
            fs.copy_files(f"{other._path}/{name}", f"{self._path}/{name}", **systems)

    def remove_if_older(self, moment: datetime) -> None:
        if all(entry.mtime < moment for entry in self._entries(fs.FileType.File, recursive=True)):
            self._system.delete_dir(self._path)
