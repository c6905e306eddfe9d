"""Folders on this machine or in an object store, and atomic writes to their files."""

import hashlib
import itertools
import logging
import os
import random
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from copy import copy
from datetime import datetime, timedelta
from pathlib import Path

import pyarrow as pa
from pyarrow import fs

from relcascade.errors import UserError

_CHUNK_BYTES = 1 << 27
# An older claim on a lock was left behind by a process that died.
_LOCK_LIFETIME = timedelta(minutes=5)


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
    """An object store's credentials and endpoint come from the environment. Listings skip what is hidden by a dot."""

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
        return [entry for entry in entries if entry.type == kind and "/." not in entry.path[len(self._path) :]]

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

    def digests(self) -> dict[str, str]:
        """The SHA-256 of each of `files`."""
        return {name: self.digest(name) for name in self.files()}

    def digest(self, name: str) -> str:
        with self._system.open_input_file(f"{self._path}/{name}") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    @contextmanager
    def writing(self, name: str) -> Iterator[pa.NativeFile]:
        """The file appears whole. An object store sees to that itself, and could not move a file of over 5 GB."""
        path, system = Path(self._path, name), self._system
        if not (holds_objects := system.type_name in ("s3", "gcs")):
            system.create_dir(str(path.parent))
        place = nullcontext(path) if holds_objects else atomic_write(path, system)
        with place as draft, system.open_output_stream(str(draft), compression=None) as file:
            yield file

    def write(self, name: str, content: bytes | pa.Buffer) -> None:
        with self.writing(name) as file:
            file.write(content)

    def copy_from(self, other: "Folder") -> None:
        for name in other.files():
            with other._system.open_input_file(f"{other._path}/{name}") as source, self.writing(name) as file:
                while chunk := source.read_buffer(_CHUNK_BYTES):
                    file.write(chunk)
                    file.flush()  # Otherwise a slow upload would queue the whole file in memory.

    def link_from(self, other: "Folder") -> None:
        """Shows the other folder's files here too, as hard links. Where there are no such links, it does nothing."""
        if is_url(self._location):
            return
        try:
            for name in other.files():
                Path(self._path, name).parent.mkdir(parents=True, exist_ok=True)
                Path(self._path, name).hardlink_to(Path(other._path, name))
        except OSError:
            self.remove_all()

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._system.delete_file(f"{self._path}/{name}")

    def remove_all(self) -> None:
        with suppress(FileNotFoundError):
            self._system.delete_dir(self._path)

    def remove_if_older(self, moment: datetime) -> bool:
        """Removes the folder unless a file in it was written since then. A draft that is being written counts too."""
        entries = self._system.get_file_info(fs.FileSelector(self._path, allow_not_found=True, recursive=True))
        if is_old := all(entry.mtime < moment for entry in entries if entry.is_file):
            self.remove_all()
        return is_old

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Admits one process at a time, from any host. The folder must serve no other purpose.

        An object store has no locks, but its listings show every finished write. So each process writes a claim, and
        goes ahead if it then sees no other. Otherwise it withdraws the claim, and tries again after a random pause.
        """
        claim = secrets.token_hex(8)
        try:
            for attempt in itertools.count(1):
                self.write(claim, b"")
                claims = {entry.base_name: entry.mtime for entry in self._entries(fs.FileType.File, recursive=False)}
                now = claims.pop(claim)  # This is the store's own clock, which may differ from this host's.
                if all(now - written > _LOCK_LIFETIME for written in claims.values()):
                    break
                self.remove(claim)
                if attempt == 10:
                    logging.getLogger(__name__).info("Waiting for another command that holds the lock %s", self)
                time.sleep(random.uniform(0, min(0.05 * attempt, 2)))
            yield
        finally:
            self.remove(claim)
