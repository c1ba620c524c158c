"""The newest seal and manifest entry that a keyring has signed, whether or not they were committed.

A pin says what the server must show. This says only what it may have: each signature is noted
before it is sent, so that no failed commit, interrupt or crash makes the keyring forget.
"""

import json
import sqlite3
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from pgbulla.errors import OperationalError
from pgbulla.manifest.state import Pin

VERSION = 1
_SCHEMA = f"""
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS signed (
        subject BLOB, device INTEGER, count INTEGER, hash BLOB, at INTEGER,
        PRIMARY KEY (subject, device)
    ) WITHOUT ROWID;
    PRAGMA user_version = {VERSION};
    COMMIT;
"""


class Signature(NamedTuple):
    """`at` is in seconds since 1970."""

    pin: Pin
    at: int


class Signed:
    """The subject is a table's UUID, or a database, whose manifest counts as device 0.

    Use it while the server has the devices or the manifest locked, so that writers take turns.
    """

    def __init__(self, keyring: Path, subject: bytes | str) -> None:
        self._path, self._subject = keyring / "signed.sqlite", subject

    def newest(self, devices: Iterable[int]) -> dict[int, Signature]:
        query = (
            "SELECT device, count, hash, at FROM signed"
            " WHERE subject = ? AND device IN (SELECT value FROM json_each(?))"
        )
        rows = self._run(query, [(self._subject, json.dumps(list(devices)))])
        return {device: Signature(Pin(count, hash), at) for device, count, hash, at in rows}

    def note(self, pins: Mapping[int, Pin]) -> None:
        """They are on disk when it returns."""
        rows = [(self._subject, device, *pin, int(time.time())) for device, pin in pins.items()]
        self._run("INSERT OR REPLACE INTO signed VALUES (?, ?, ?, ?, ?)", rows)

    def _run(self, query: str, each: Sequence[Sequence[object]]) -> list[Any]:
        try:
            if not self._path.exists():
                self._path.touch(mode=0o600)
            with closing(sqlite3.connect(self._path, timeout=60)) as db, db:
                if not (version := db.execute("PRAGMA user_version").fetchone()[0]):
                    db.executescript(_SCHEMA)
                if version > VERSION:
                    raise OperationalError(f"{self._path} is in format {version}: upgrade pgbulla")
                return [row for params in each for row in db.execute(query, params)]
        except (sqlite3.Error, OSError) as error:
            raise OperationalError(
                f"nothing is signed unless it can be noted in {self._path}: {error}"
            ) from None
