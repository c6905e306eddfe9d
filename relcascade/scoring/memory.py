"""Remembers on this host what each model answered, so that grading without Spark scores a pair only once."""

import hashlib
import logging
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing

import numpy as np

from relcascade.folders import cache_folder

log = logging.getLogger(__name__)


def pair_keys(queries: Iterable[str], products: Iterable[str]) -> list[bytes]:
    """Only these hashes are stored, and no text."""
    return [hashlib.sha256(f"{q}\n{p}".encode()).digest()[:16] for q, p in zip(queries, products, strict=True)]


class ScoreMemory:
    """One model version's raw probabilities, in a SQLite file. If that file fails, scoring goes on without it."""

    def __init__(self, model_version: str) -> None:
        self._path, self._has_failed = cache_folder() / "scores" / f"{model_version}.db", False

    def _execute(self, statement: str, parameters: Iterable[Sequence[bytes]]) -> list[tuple[bytes, bytes]]:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self._path, timeout=60)) as connection, connection:
                connection.execute("CREATE TABLE IF NOT EXISTS scores (key BLOB PRIMARY KEY, value BLOB) WITHOUT ROWID")
                return [row for values in parameters for row in connection.execute(statement, values)]
        except (OSError, sqlite3.Error) as error:
            if not self._has_failed:
                fix = "Delete that file, or set RELCASCADE_CACHE to a folder that you can write to."
                log.warning("Scores are not remembered, because %s can't be used: %s. %s", self._path, error, fix)
            self._has_failed = True
            return []

    def recall(self, keys: Sequence[bytes], grades: int) -> np.ndarray:
        """Returns a row of probabilities for each key, or of NaN if the pair has not been scored."""
        found = dict(self._execute("SELECT key, value FROM scores WHERE key = ?", zip(keys)))
        unknown = np.full(grades, np.nan, np.float32).tobytes()
        values = np.frombuffer(b"".join(found.get(key, unknown) for key in keys), np.float32)
        return values.reshape(len(keys), grades).astype(float)

    def remember(self, keys: Sequence[bytes], probabilities: np.ndarray) -> None:
        """A pair for which the model gave no finite answer is not stored."""
        rows = zip(keys, probabilities.astype(np.float32), strict=True)
        finite = ((key, row.tobytes()) for key, row in rows if np.isfinite(row).all())
        self._execute("INSERT OR IGNORE INTO scores VALUES (?, ?)", finite)
