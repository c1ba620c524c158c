"""A connection with its keyring, and one consistent, checked view of the database.

A snapshot reads the keyring's pins, then starts a transaction, then brings the manifest up to date.
Asked for a table's history, it gives verify/ a prover for that table, and moves the pins to the
heads that passed. Whether anything passes is decided in verify/pins.py and verify/roster.py.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Any, Self, TypeVar
from uuid import UUID

import psycopg

from pgbulla.errors import VerificationError
from pgbulla.keyring.keyring import Keyring, Location
from pgbulla.manifest.objects import Pointer
from pgbulla.manifest.state import Device, Manifest, Table
from pgbulla.read.cache import Cache
from pgbulla.read.packs import Packs
from pgbulla.server.connection import READING, Ahead, NotSetUp, Server
from pgbulla.server.objects import fetch_objects
from pgbulla.server.proofs import PAGE_BYTES, Prover, entries_ahead, has_shards, manifest_entries
from pgbulla.text import make_printable
from pgbulla.verify.disclosure import Opened
from pgbulla.verify.heads import Head
from pgbulla.verify.history import History, Tally
from pgbulla.verify.ledger import Ledgers
from pgbulla.verify.manifest import ManifestPin, extend
from pgbulla.verify.path_tally import PathTally
from pgbulla.verify.pins import Seen, check_seen_manifest
from pgbulla.verify.prover import Prover as Offers
from pgbulla.verify.roster import CheckedHeads, history_of

_Result = TypeVar("_Result")


class Session:
    """Remembers the manifest and the heads that it has checked. Unpinned, it looks at the past."""

    saved = False  # whether the evidence comes from a proof file
    opened: dict[UUID, Opened] | None = None  # if set, it collects what the keys are used on

    def __init__(self, server: Server, keyring: Keyring, pinned: bool = True) -> None:
        self.server, self.keyring, self.pinned = server, keyring, pinned
        self._manifest = Manifest(keyring.owner_key)
        self._checked = CheckedHeads(self.saved, self._is_standby)
        self.ledgers = Ledgers(self.objects, keyring.patch_keys)
        self._viewed: Manifest | None = None
        # With `opened`: the key of each object that it has opened, by name and then by hash.
        self.opened_objects: dict[str, dict[bytes, bytes]] = {}
        self._starts_over = 0
        self._seeds: dict[str, int] | None = None

    @property
    def manifest(self) -> Manifest:
        """As of the last snapshot."""
        return self._manifest

    @property
    def heads(self) -> Mapping[UUID, Mapping[int, Head]]:
        """Those that it has checked, by table and device."""
        return self._checked.by_table

    def forget(self, heads_only: bool = False) -> None:
        """Has the next snapshot fetch and check everything again. The pins stay."""
        self._checked = CheckedHeads(self.saved, self._is_standby)
        if not heads_only:
            self.ledgers = Ledgers(self.objects, self.keyring.patch_keys)
            self._manifest = Manifest(self._manifest.owner)

    def resume(self, other: "Snapshot") -> None:
        """Goes on from the manifest that another session of the same keyring has checked."""
        self._manifest, self._starts_over = other.manifest, other.seen.starts_over

    @classmethod
    def connect(
        cls,
        dsn: str | None = None,
        keys: Location = None,
        passphrase: str | None = None,
        **options: Any,
    ) -> Self:
        keyring = Keyring(keys, passphrase)
        return cls(Server.connect(dsn, **options), keyring)

    def close(self) -> None:
        self.server.close()
        self.keyring.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextmanager
    def snapshot(
        self, mode: str = READING, lock: str = "ACCESS SHARE", ahead: Sequence[Ahead] = ()
    ) -> Iterator["Snapshot"]:
        if mode != READING:
            self.keyring.require_owner()
        elif self._manifest.hashes:
            ahead = [entries_ahead(len(self._manifest.hashes)), *ahead]
        seen = self.seen()
        try:
            with self.server.transaction(mode, lock, ahead):
                yield self.view(seen)
        except NotSetUp:
            self._check_pins(Manifest(self._manifest.owner), seen)
            raise
        except psycopg.Error as error:
            make_printable(error)
            raise

    def entries(self, first: int) -> list[bytes]:
        return manifest_entries(self.server, first)

    def objects(self, pointers: Sequence[Pointer]) -> Mapping[bytes, bytes]:
        """On the server's word."""
        return fetch_objects(self.server, pointers)

    def disclosed_key(self, pointer: Pointer) -> bytes | None:
        """A saved proof may have an object's key."""
        return None

    def extended(self, manifest: Manifest) -> Manifest:
        """Checks each page of further entries before it asks for the next."""
        while True:
            manifest = extend(manifest, page := self.entries(len(manifest.hashes)))
            if sum(map(len, page)) < PAGE_BYTES:
                return manifest

    def prover(self, table: Table) -> Prover:
        return Prover(self.server, table)

    def seen(self) -> Seen:
        return self.keyring.pins.seen() if self.pinned else Seen()

    def view(self, seen: Seen) -> "Snapshot":
        """Brings the manifest up to date, inside a transaction that started after `seen`."""
        self.keyring.require_keys()
        if seen.starts_over != self._starts_over:
            # What this session remembers may be from before a restore, and must not be pinned.
            self._manifest, self._starts_over = Manifest(self._manifest.owner), seen.starts_over
        manifest = self.extended(self._manifest)
        self._check_pins(manifest, seen)
        if not manifest.hashes:
            raise NotSetUp("this database has no manifest: run bulla init")
        self.keyring.check_database(manifest)
        pin = seen.manifests.get(manifest.database)
        if self.pinned and (
            pin != ManifestPin.of(manifest) or self.server.address not in seen.addresses
        ):
            self.adopt(manifest, pin)
        elif self.pinned and manifest is not self._manifest:
            self.keyring.pins.archive.keep(manifest)
        if rivals := seen.rivals.get(manifest.database):
            self.keyring.pins.settle(manifest.database, rivals)
        self._manifest = self._viewed = manifest
        return Snapshot(self, manifest, seen)

    def adopt(self, manifest: Manifest, extended: ManifestPin | None) -> None:
        """Takes and pins a committed manifest."""
        self._manifest = manifest
        self.keyring.pins.archive.keep(manifest)
        self.keyring.pins.move_manifest(self.server.address, extended, ManifestPin.of(manifest))

    def overtaken(self) -> bool:
        """Whether the last snapshot's manifest may have been older than a shard's seals.

        A shard takes its snapshot later than the coordinator. Only a signed entry shows this,
        and it is pinned, so that a server cannot plead the same entry twice.
        """
        viewed, self._viewed = self._viewed, None
        with suppress(psycopg.Error):
            if viewed and self.pinned and has_shards(self.server):
                later = extend(viewed, self.entries(len(viewed.hashes)))
                if later is not viewed:
                    self.adopt(later, ManifestPin.of(viewed))
                    return True
        return False

    def retrying(self, attempt: Callable[[], _Result]) -> _Result:
        """Repeats a read whose snapshot failed a check and was overtaken.

        All attempts share their samples' seeds, or a server could refuse until it liked one.
        """
        outer = self._seeds
        self._seeds = {} if outer is None else outer
        try:
            while True:
                try:
                    return attempt()
                except VerificationError:
                    if not self.overtaken():
                        raise
        finally:
            self._seeds = outer

    def read(self, reader: Callable[["Snapshot"], _Result]) -> _Result:
        def attempt() -> _Result:
            with self.snapshot() as snapshot:
                return reader(snapshot)

        return self.retrying(attempt)

    def latest(self, reader: Callable[["Snapshot"], _Result]) -> _Result:
        """Reads inside a writing transaction, which sees each commit of others as it happens.

        A device that is not locked may seal under an entry newer than the manifest just read.
        Only a signed entry earns another attempt.
        """
        while True:
            snapshot = self.view(self.seen())
            try:
                return reader(snapshot)
            except VerificationError:
                if self.extended(snapshot.manifest) is snapshot.manifest:
                    raise

    def _check_pins(self, manifest: Manifest, seen: Seen) -> None:
        if self.pinned:
            check_seen_manifest(manifest, seen, self.server.address, self._is_standby)

    def _is_standby(self) -> bool:
        return self.server.in_recovery()


@dataclass(frozen=True)
class Snapshot:
    session: Session
    manifest: Manifest
    seen: Seen

    def table(self, name: str) -> Table:
        if name in self.manifest.views or self.manifest.reference(name):
            kind = "view" if name in self.manifest.views else "reference table"
            raise psycopg.errors.WrongObjectType(f'"{name}" is a {kind}, not a sealed table')
        if name not in self.manifest.tables:
            raise psycopg.errors.UndefinedTable(f'there is no Bulla table "{name}"')
        return self.manifest.tables[name]

    def tally(self, table: Table, cache: Cache | None = None, paths: bool = True) -> Tally:
        """Of the table as corrected."""
        tally = self.sealed_tally(table, cache, paths)
        ledger = self.session.ledgers.of(table)
        if ledger and self.session.opened is not None:
            self.session.opened[table.uuid].patches = ledger.opened
        return replace(tally, ledger=ledger)

    def sealed_tally(self, table: Table, cache: Cache | None = None, paths: bool = True) -> Tally:
        prover = self.session.prover(table)
        if self.session._seeds is not None:
            prover.seeds = self.session._seeds
        keyring = self.session.keyring
        endorsed = PathTally(table, prover, paths and table.has_paths)
        packs, keys_of = Packs(table, prover, endorsed), partial(keyring.range_keys, table)
        tally = Tally(prover, packs, endorsed, keys_of, prover.seed, keyring.access(table), cache)
        if self.session.opened is not None:
            tally.opened = self.session.opened.setdefault(table.uuid, Opened(table)).note
        return tally

    def history(
        self,
        table: Table,
        devices: Sequence[Device] | None = None,
        max_staleness: timedelta | None = None,
        paths: bool = True,
        tally: Tally | None = None,
    ) -> History:
        """Checks the heads of these devices, or of all, and pins them, unless `tally` has them.

        Without one it is the history as sealed, which is what writers and the audit need.
        """
        tally = tally or self.sealed_tally(table, paths=paths)
        check = partial(self._heads, table, tally.prover, paths)
        return history_of(table, devices, tally, check, max_staleness, _now)

    def _heads(
        self, table: Table, prover: Offers, paths: bool, devices: Sequence[Device]
    ) -> list[Head]:
        session = self.session
        heads, (moves, rivals) = session._checked.check(
            self.manifest, table, devices, prover, self.seen, paths
        )
        if moves and session.pinned:
            session.keyring.pins.move_seals(table, moves)
        if rivals:
            session.keyring.pins.settle(table.uuid.bytes, rivals)
        return heads


def _now() -> int:
    return time.time_ns() // 1000
