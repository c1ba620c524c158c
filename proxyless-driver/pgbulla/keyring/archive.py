"""The manifest entries that a keyring has seen, kept beside its pins.

A pin is only a hash. With the entries, a keyring can tell offline what the owner declared after a
proof was saved, and which devices a restore has lost. Entries are filed by hash and each names the
one before it, so processes and forks share the table without a lock. They are checked again on use.
"""

import sqlite3
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from typing import Any
from uuid import UUID

from pgbulla.errors import OperationalError
from pgbulla.manifest.state import HEADER, Manifest, Pin

# Each is made by its first write, so that a keyring from 0.1.0 opens where it cannot be written.
_TABLES = {
    "entries": "(hash BLOB PRIMARY KEY, entry BLOB NOT NULL)",
    "undone": "(database TEXT NOT NULL, hash BLOB)",
    "witnessed": "(table_uuid BLOB, device INTEGER, root BLOB, UNIQUE (table_uuid, device, root))",
}


class Archive:
    def __init__(self, transaction: Callable[[], AbstractContextManager[sqlite3.Connection]]):
        self._transaction = transaction

    def keep(self, manifest: Manifest) -> None:
        """No answer depends on this, and whoever later misses an entry says so."""
        with suppress(OperationalError), self._transaction() as db:
            new = []
            for row in zip(reversed(manifest.hashes), reversed(manifest.entries), strict=True):
                if _select(db, "entries", "1", "hash = ?", row[0]):
                    break
                new.append(row)
            _insert(db, "entries", new)

    def entries(self, last: bytes) -> list[bytes]:
        """The whole chain that ends in this hash, or nothing."""
        chain: dict[bytes, bytes] = {}
        with self._transaction() as db:
            while any(last):
                found = _select(db, "entries", "entry", "hash = ?", last)
                if not found or last in chain or len(found[0]) < HEADER.size:
                    return []
                chain[last], last = found[0], HEADER.unpack_from(found[0])[-1]
        return list(reversed(chain.values()))

    def undone(self, database: str) -> list[bytes]:
        """The hashes of the manifests that were pinned when the user started over, oldest first."""
        with self._transaction() as db:
            return _select(db, "undone", "hash", "database = ? AND hash NOTNULL", database)

    def witness(self, table: UUID, pins: Iterable[tuple[int, Pin]]) -> None:
        """Notes histories of devices that are part of what this keyring has pinned."""
        with suppress(OperationalError), self._transaction() as db:
            _insert(db, "witnessed", [(table.bytes, device, pin.root) for device, pin in pins])

    def witnessed(self, table: UUID) -> set[bytes]:
        """Their roots."""
        with self._transaction() as db:
            return set(_select(db, "witnessed", "root", "table_uuid = ?", table.bytes))


def start_over(db: sqlite3.Connection, database: str, tables: Iterable[UUID]) -> None:
    """In the transaction that forgets the pins, before it does."""
    pinned = db.execute(
        "SELECT hash FROM manifests WHERE database = ?1"
        " UNION SELECT hash FROM rivals WHERE subject = ?1",
        [database],
    ).fetchall()
    _insert(db, "undone", [(database, hash) for (hash,) in pinned or [(None,)]])
    if _exists(db, "witnessed"):
        db.executemany("DELETE FROM witnessed WHERE table_uuid = ?", [[t.bytes] for t in tables])


def starts_over(db: sqlite3.Connection) -> int:
    """Grows with each start_over()."""
    return len(_select(db, "undone", "1", "true"))


def _exists(db: sqlite3.Connection, table: str) -> bool:
    return bool(db.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [table]).fetchall())


def _select(db: sqlite3.Connection, table: str, what: str, where: str, *params: Any) -> list[Any]:
    query = f"SELECT {what} FROM {table} WHERE {where} ORDER BY rowid"
    return [value for (value,) in db.execute(query, params)] if _exists(db, table) else []


def _insert(db: sqlite3.Connection, table: str, rows: list[Any]) -> None:
    if rows:
        db.execute(f"CREATE TABLE IF NOT EXISTS {table} {_TABLES[table]}")
        marks = ", ".join("?" * len(rows[0]))
        db.executemany(f"INSERT OR IGNORE INTO {table} VALUES ({marks})", rows)
