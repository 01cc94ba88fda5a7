"""The SQLite file. Values always travel as parameters, never inside the SQL."""

import logging
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

FORMAT = 1
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS users (name TEXT PRIMARY KEY, password_hash TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS sessions (
    token_hash TEXT PRIMARY KEY, name TEXT NOT NULL, expires REAL NOT NULL
);
CREATE TABLE IF NOT EXISTS failed_logins (name TEXT NOT NULL, at REAL NOT NULL);
CREATE TABLE IF NOT EXISTS history (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL, at TEXT NOT NULL, input TEXT NOT NULL,
    model TEXT NOT NULL, version TEXT, served_by TEXT NOT NULL, answer TEXT NOT NULL,
    probability REAL
);
CREATE INDEX IF NOT EXISTS history_by_name ON history (name, id);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class Database:
    """Opens or creates the file, and lets only its owner read it. Threads may share it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._lock = threading.Lock()
        try:
            if not os.path.exists(path):
                os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
            self._connection = sqlite3.connect(path, check_same_thread=False)
            self._prepare()
            _make_private(Path(path).resolve())
        except (OSError, sqlite3.Error) as error:
            raise ValueError(f"Cannot use {path} as the database: {error}") from None

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._connection:
            yield self._connection

    def erase_deleted(self) -> bool:
        """Leave no byte of a deleted row in the files. False if another program is in the way."""
        with self._lock:
            try:
                # `secure_delete` misses the copies that were left when a row moved between pages.
                self._connection.execute("VACUUM")
                return not self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
            except sqlite3.OperationalError as error:
                logging.getLogger(__name__).warning("Cannot rewrite the database: %s", error)
                return False

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def _prepare(self) -> None:
        run = self._connection.execute
        (found,) = run("PRAGMA user_version").fetchone()
        if found > FORMAT or (not found and run("SELECT 1 FROM sqlite_master").fetchone()):
            raise sqlite3.DatabaseError("it belongs to another program, or to a later release")
        run("PRAGMA journal_mode = WAL")
        run("PRAGMA synchronous = NORMAL")  # A power cut may lose the last rows, but not the file.
        run("PRAGMA secure_delete = ON")
        self._connection.executescript(_SCHEMA)
        self._connection.row_factory = sqlite3.Row


def _make_private(path: Path) -> None:
    """A file that was copied, or restored from a backup, is usually readable by everyone."""
    for file in (Path(f"{path}{ending}") for ending in ("", "-wal", "-shm")):
        if file.exists() and file.stat().st_mode & 0o077:
            try:
                file.chmod(0o600)
            except PermissionError:
                logging.getLogger(__name__).warning("Other users can read %s.", file)
