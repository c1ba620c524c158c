"""The newest manifest and seals that a keyring has seen, which later ones must extend."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pgbulla.errors import OperationalError
from pgbulla.keyring.archive import Archive, start_over, starts_over
from pgbulla.manifest.state import Pin, Table
from pgbulla.verify.manifest import ManifestPin
from pgbulla.verify.pins import Seen

VERSION = 1
_SCHEMA = f"""
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS addresses (address TEXT PRIMARY KEY, database TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS manifests (database TEXT PRIMARY KEY, entries INTEGER, hash BLOB);
    CREATE TABLE IF NOT EXISTS seals (
        table_uuid BLOB, device INTEGER, epochs INTEGER, root BLOB, PRIMARY KEY (table_uuid, device)
    ) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS rivals (
        subject BLOB, device INTEGER, count INTEGER, hash BLOB, PRIMARY KEY (subject, device, hash)
    ) WITHOUT ROWID;
    PRAGMA user_version = {VERSION};
    COMMIT;
"""


class Pins:
    """A pin moves only from the value that was checked, so processes can share the file.

    A move that loses a race is kept as a rival, under its table's UUID or its database, until a
    later snapshot is seen to extend both.
    """

    def __init__(self, path: Path) -> None:
        self._path, self.archive = path, Archive(self._transaction)
        self._seen, self._read_at = Seen(), (-1, -1)
        if not path.exists():
            path.touch(mode=0o600)
        self._db = sqlite3.connect(path, timeout=60, check_same_thread=False)
        with self._transaction():
            version = self._db.execute("PRAGMA user_version").fetchone()[0]
            if not version:
                self._db.executescript(_SCHEMA)
        if version > VERSION:
            raise OperationalError(f"{path} is in format {version}: upgrade pgbulla")

    def close(self) -> None:
        self._db.close()

    def seen(self) -> Seen:
        with self._transaction() as db:
            state = db.execute("PRAGMA data_version").fetchone()[0], db.total_changes
            if state != self._read_at:
                db.execute("BEGIN")
                seals: dict[bytes, dict[int, Pin]] = {}
                for table, device, epochs, root in db.execute("SELECT * FROM seals"):
                    seals.setdefault(table, {})[device] = Pin(epochs, root)
                manifests = {r[0]: ManifestPin(*r) for r in db.execute("SELECT * FROM manifests")}
                addresses = dict(db.execute("SELECT * FROM addresses"))
                rivals: dict[bytes | str, list[tuple[int, Pin]]] = {}
                for subject, device, count, hash in db.execute("SELECT * FROM rivals"):
                    rivals.setdefault(subject, []).append((device, Pin(count, hash)))
                self._seen = Seen(addresses, manifests, seals, rivals, starts_over(db))
                self._read_at = state
        return self._seen

    def move_manifest(self, address: str, old: ManifestPin | None, new: ManifestPin) -> None:
        with self._transaction() as db:
            db.execute("INSERT OR IGNORE INTO addresses VALUES (?, ?)", [address, new.database])
            db.execute(
                "INSERT INTO manifests VALUES (?1, ?2, ?3)"
                " ON CONFLICT DO UPDATE SET entries = ?2, hash = ?3 WHERE hash = ?4",
                [*new, old and old.hash],
            )
            db.execute(
                "INSERT OR IGNORE INTO rivals SELECT ?1, 0, ?2, ?3 FROM manifests"
                " WHERE database = ?1 AND hash <> ?3",
                new,
            )

    def move_seals(self, table: Table, moves: Sequence[tuple[int, Pin | None, Pin]]) -> None:
        """Each move is a device's number, the pin that was checked, and the pin that extends it."""
        with self._transaction() as db:
            db.executemany(
                "INSERT INTO seals VALUES (?1, ?2, ?3, ?4)"
                " ON CONFLICT DO UPDATE SET epochs = ?3, root = ?4 WHERE root = ?5",
                [(table.uuid.bytes, device, *new, old and old.root) for device, old, new in moves],
            )
            db.executemany(
                "INSERT OR IGNORE INTO rivals SELECT ?1, ?2, ?3, ?4 FROM seals"
                " WHERE table_uuid = ?1 AND device = ?2 AND root <> ?4",
                [(table.uuid.bytes, device, *new) for device, _, new in moves],
            )

    def merge(self, other: Seen) -> None:
        """Takes what Seen.parse() gave. Later snapshots must extend both these and our own."""
        with self._transaction() as db:
            db.executemany("INSERT OR IGNORE INTO addresses VALUES (?, ?)", other.addresses.items())
            for subject, pins in other.rivals.items():
                first = (
                    "manifests VALUES (?1, ?3, ?4)"
                    if isinstance(subject, str)
                    else "seals VALUES (?1, ?2, ?3, ?4)"
                )
                rows = [(subject, device, *pin) for device, pin in pins]
                db.executemany(f"INSERT OR IGNORE INTO {first}", rows)
                db.executemany("INSERT OR IGNORE INTO rivals VALUES (?, ?, ?, ?)", rows)

    def settle(self, subject: bytes | str, rivals: Sequence[tuple[int, Pin]]) -> None:
        """Drops rivals, once something that extends them has been pinned."""
        with self._transaction() as db:
            db.executemany(
                "DELETE FROM rivals WHERE subject = ? AND device = ? AND hash = ?",
                [(subject, device, pin.root) for device, pin in rivals],
            )

    def forget(self, address: str, database: str, tables: Sequence[Table]) -> None:
        with self._transaction() as db:
            start_over(db, database, [table.uuid for table in tables])
            db.execute("DELETE FROM addresses WHERE address = ?", [address])
            db.execute("DELETE FROM manifests WHERE database = ?", [database])
            uuids = [[table.uuid.bytes] for table in tables]
            db.executemany("DELETE FROM seals WHERE table_uuid = ?", uuids)
            db.executemany("DELETE FROM rivals WHERE subject = ?", [[database], *uuids])

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._db:
                yield self._db
        except sqlite3.Error as error:
            raise OperationalError(f"the pins in {self._path} are unusable: {error}") from None
