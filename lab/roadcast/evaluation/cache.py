"""Results kept on disk under a hash of all that decides them."""

import hashlib
import sqlite3
from collections.abc import Callable
from pathlib import Path


class Cache:
    """Several processes may share one. Without a folder it lasts as long as the object."""

    def __init__(self, folder: Path | None) -> None:
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
        # An empty name asks SQLite for a temporary file.
        path = folder / "evaluation.sqlite" if folder else ""
        self._database = sqlite3.connect(path, timeout=60, isolation_level=None)
        try:
            self._database.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                "CREATE TABLE IF NOT EXISTS results (key BLOB PRIMARY KEY, value BLOB)"
            )
        except sqlite3.DatabaseError as error:
            raise OSError(f"cannot use the cache {path} ({error}): delete it or pass --no-cache") from error

    def get(self, key: str, make: Callable[[], bytes]) -> bytes:
        hashed = hashlib.sha256(key.encode()).digest()
        if row := self._database.execute("SELECT value FROM results WHERE key = ?", [hashed]).fetchone():
            return bytes(row[0])
        value = make()
        self._database.execute("INSERT OR REPLACE INTO results VALUES (?, ?)", [hashed, value])
        return value

    def close(self) -> None:
        self._database.close()
