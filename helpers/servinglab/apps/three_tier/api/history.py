"""Each user's past predictions. A picture is not kept, only its file name."""

import time
from datetime import UTC, datetime
from typing import Any

from .database import Database
from .failure import Failure

NEWEST = 2**63 - 1


def record(database: Database, name: str, given: str, reply: dict[str, Any]) -> None:
    at = datetime.now(UTC).isoformat(timespec="seconds")
    about = [reply[field] for field in ("model", "version", "served_by", "answer", "probability")]
    with database.transaction() as sql:
        # SQLite would use a deleted id again, and a repeated DELETE would then hit another row.
        (last,) = sql.execute("SELECT coalesce(max(id), 0) FROM history").fetchone()
        row = [max(last + 1, time.time_ns() // 1000), name, at, given, *about]
        sql.execute("INSERT INTO history VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)


def latest(database: Database, name: str, limit: int, before: int) -> list[dict[str, Any]]:
    query = "SELECT * FROM history WHERE name = ? AND id < ? ORDER BY id DESC LIMIT ?"
    with database.transaction() as sql:
        return [dict(row) for row in sql.execute(query, (name, before, limit))]


def delete(database: Database, name: str, entry: int | None = None) -> None:
    """One of this user's entries, or all of them."""
    query = "DELETE FROM history WHERE name = ? AND id = coalesce(?, id)"
    with database.transaction() as sql:
        deleted = sql.execute(query, (name, entry)).rowcount
    if not database.erase_deleted():
        message = (
            "It is deleted, but its bytes are still in the database's file, because another "
            "program has the file open or the disk is full. The next deletion erases them."
        )
        raise Failure(503, "not_erased", message)
    if entry is not None and not deleted:
        raise Failure(404, "unknown_entry", "Your history has no such entry.")
