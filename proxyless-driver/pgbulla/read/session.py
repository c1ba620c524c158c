"""A connection with its keyring, and one consistent, checked view of the database."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any, Self, TypeVar
from uuid import UUID

import psycopg

from pgbulla.core.history import Nodes
from pgbulla.errors import MissingError, StaleError, VerificationError
from pgbulla.keyring.keyring import Keyring, Location
from pgbulla.keyring.pins import Seen
from pgbulla.manifest.state import Device, Manifest, Pin, Table
from pgbulla.read.cache import Cache
from pgbulla.read.packs import Packs
from pgbulla.server.connection import READING, Ahead, NotSetUp, Server
from pgbulla.server.proofs import PAGE_BYTES, Prover, entries_ahead, has_shards, manifest_entries
from pgbulla.text import make_printable
from pgbulla.verify import heads as verify_heads
from pgbulla.verify.heads import Head
from pgbulla.verify.history import History, Tally
from pgbulla.verify.manifest import ManifestPin, check_pin, extend
from pgbulla.verify.path_tally import PathTally
from pgbulla.verify.paths import newest_kept_seals, path_failures
from pgbulla.verify.prover import Prover as Offers
from pgbulla.verify.rounds import Rounds
from pgbulla.verify.tree import Walk
from pgbulla.verify.window import Window

_Result = TypeVar("_Result")


class Session:
    """Remembers the manifest and the heads that it has checked. Unpinned, it looks at the past."""

    saved = False  # whether the evidence comes from a proof file

    def __init__(self, server: Server, keyring: Keyring, pinned: bool = True) -> None:
        self.server, self.keyring, self.pinned = server, keyring, pinned
        self.manifest = Manifest(keyring.owner_key)
        self.heads: dict[UUID, dict[int, Head]] = {}
        self._viewed: Manifest | None = None
        self._starts_over = 0
        self.seeds: dict[str, int] | None = None
        self.endorsed: dict[tuple[UUID, int], Head] = {}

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
        elif self.manifest.hashes:
            ahead = [entries_ahead(len(self.manifest.hashes)), *ahead]
        seen = self.seen()
        try:
            with self.server.transaction(mode, lock, ahead):
                yield self.view(seen)
        except NotSetUp:
            self._check_pins(Manifest(self.manifest.owner), seen)
            raise
        except psycopg.Error as error:
            make_printable(error)
            raise

    def entries(self, first: int) -> list[bytes]:
        return manifest_entries(self.server, first)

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
            self.manifest, self._starts_over = Manifest(self.manifest.owner), seen.starts_over
        manifest = self.extended(self.manifest)
        self._check_pins(manifest, seen)
        if not manifest.hashes:
            raise NotSetUp("this database has no manifest: run bulla init")
        self.keyring.check_database(manifest)
        pin = seen.manifests.get(manifest.database)
        if self.pinned and (
            pin != ManifestPin.of(manifest) or self.server.address not in seen.addresses
        ):
            self.adopt(manifest, pin)
        elif self.pinned and manifest is not self.manifest:
            self.keyring.pins.archive.keep(manifest)
        if rivals := seen.rivals.get(manifest.database):
            self.keyring.pins.settle(manifest.database, rivals)
        self.manifest = self._viewed = manifest
        return Snapshot(self, manifest, seen)

    def adopt(self, manifest: Manifest, extended: ManifestPin | None) -> None:
        """Takes and pins a committed manifest."""
        self.manifest = manifest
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
        outer = self.seeds
        self.seeds = {} if outer is None else outer
        try:
            while True:
                try:
                    return attempt()
                except VerificationError:
                    if not self.overtaken():
                        raise
        finally:
            self.seeds = outer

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

    def check_lag(self, shown: int, pinned: int, what: str, *where: Any) -> None:
        """Lag cannot be told from a rollback, so a standby's word changes only the error's kind."""
        if shown < pinned and self.server.in_recovery():
            raise StaleError(
                f"the server says that it is a standby, and has {shown} of the {pinned} {what} that"
                " this keyring has seen. If it does not catch up, it was rolled back",
                *where,
            )

    def _check_pins(self, manifest: Manifest, seen: Seen) -> None:
        if not self.pinned:
            return
        database = seen.addresses.get(self.server.address, manifest.database)
        if pin := seen.manifests.get(database):
            newest = max([pin.entries, *(r.epochs for _, r in seen.rivals.get(database, ()))])
            if manifest.database == database or not manifest.hashes:
                self.check_lag(len(manifest.hashes), newest, "entries of the manifest")
            check_pin(manifest, pin)
            for _, rival in seen.rivals.get(database, ()):
                check_pin(manifest, ManifestPin(database, *rival))
        elif manifest.hashes and database != manifest.database:
            check_pin(manifest, ManifestPin(database, 1, b""))


@dataclass(frozen=True)
class Snapshot:
    session: Session
    manifest: Manifest
    seen: Seen

    def table(self, name: str) -> Table:
        if name not in self.manifest.tables:
            raise psycopg.errors.UndefinedTable(f'there is no Bulla table "{name}"')
        return self.manifest.tables[name]

    def tally(self, table: Table, cache: Cache | None = None, paths: bool = True) -> Tally:
        prover = self.session.prover(table)
        if self.session.seeds is not None:
            prover.seeds = self.session.seeds
        keyring = self.session.keyring
        endorsed = PathTally(table, prover, paths and table.has_paths)
        packs, keys_of = Packs(table, prover, endorsed), partial(keyring.range_keys, table)
        return Tally(prover, packs, endorsed, keys_of, prover.seed, keyring.access(table), cache)

    def history(
        self,
        table: Table,
        devices: Sequence[Device] | None = None,
        max_staleness: timedelta | None = None,
        paths: bool = True,
        tally: Tally | None = None,
    ) -> History:
        """Checks the heads of these devices, or of all, and pins them, unless `tally` has them."""
        tally = tally or self.tally(table, paths=paths)
        devices, known = table.roster if devices is None else devices, tally.heads
        # A round follows from the counts of every device, not only of those that are read.
        needed = table.roster if table.budget else devices
        if new := [device for device in needed if device.number not in known]:
            known |= {h.device.number: h for h in self._heads(table, new, tally.prover, paths)}
        heads = [known[device.number] for device in devices]

        def check_fresh(heads: list[Head]) -> None:
            if max_staleness is not None:
                verify_heads.check_fresh(table, heads, time.time_ns() // 1000, max_staleness)

        check_fresh(heads)
        rounds = None
        if table.budget:
            checked = [known[device.number] for device in needed]
            fleet = History(table, checked, tally)

            def leaves(first: int, last: int) -> Nodes:
                # Withholding any device's seals would lower the round, and change the sample.
                check_fresh(checked)
                return fleet.leaves(Window(first, last))

            rounds = Rounds(table, table.budget, leaves)
        return History(table, heads, tally, rounds)

    def _heads(
        self, table: Table, devices: Sequence[Device], prover: Offers, paths: bool
    ) -> list[Head]:
        seals = prover.heads(
            [d.name for d in devices] if len(devices) < len(table.roster) else None
        )
        known, changed = self.session.heads.setdefault(table.uuid, {}), []
        for device in devices:
            if device.number not in seals:
                problem = "the device is not in the server's roster"
                raise MissingError(problem, table.name, device.name, 0)
            head, seal = known.get(device.number), seals[device.number] or b""
            if head is None or head.seal != seal or head.device is not device:
                changed.append((device, seal))
        walk = Walk(table, prover.nodes)
        if changed:
            self._check_changed(table, changed, walk)
        heads = [known[device.number] for device in devices]
        if paths:
            self._check_paths(table, heads, prover, walk)
        pins = self.seen.seals.get(table.uuid.bytes, {})
        moved = [(h, pin) for h in heads if h.pin != (pin := pins.get(h.device.number))]
        self._check_seen(table, [(head, pin) for head, pin in moved if pin], walk)
        rivals = self._check_rivals(table, heads, walk)
        moves = [(head.device.number, pin, head.pin) for head, pin in moved if head.seal]
        if moves and self.session.pinned:
            self.session.keyring.pins.move_seals(table, moves)
        if rivals:
            self.session.keyring.pins.settle(table.uuid.bytes, rivals)
        return heads

    def _check_rivals(self, table: Table, heads: list[Head], walk: Walk) -> list[tuple[int, Pin]]:
        if not (rivals := self.seen.rivals.get(table.uuid.bytes)):
            return []
        asked = {head.device.number: head for head in heads}
        checked = [(number, pin) for number, pin in rivals if number in asked]
        for number, pin in checked:
            self._check_seen(table, [(asked[number], pin)], walk)
        return checked

    def _check_seen(self, table: Table, pinned: list[tuple[Head, Pin]], walk: Walk) -> None:
        behind = [(head, pin) for head, pin in pinned if head.pin.epochs < pin.epochs]
        for head, pin in behind[:1]:
            where = table.name, head.device.name, head.pin.epochs
            self.session.check_lag(head.pin.epochs, pin.epochs, "epochs", *where)
        verify_heads.check_pins(table, pinned, walk)

    def _check_paths(self, table: Table, heads: list[Head], prover: Offers, walk: Walk) -> None:
        endorsed = self.session.endorsed
        new = [h for h in heads if h.path and endorsed.get((table.uuid, h.device.number)) is not h]
        seals = newest_kept_seals(self.manifest.owner, table, new, prover.seals, walk)
        if failures := path_failures(table, seals, prover.paths):
            raise failures[0]
        endorsed.update({(table.uuid, head.device.number): head for head in new})

    def _check_changed(self, table: Table, seals: list[tuple[Device, bytes]], walk: Walk) -> None:
        sealed = [(device, seal) for device, seal in seals if seal]
        heads = verify_heads.check_heads(self.manifest, table, sealed, walk, self.session.saved)
        heads += [Head(device) for device, seal in seals if not seal]
        for turn in range(max(len(head.device.pins) for head in heads)):
            pinned = [(h, h.device.pins[turn]) for h in heads if turn < len(h.device.pins)]
            verify_heads.check_pins(table, pinned, walk)
        self.session.heads[table.uuid].update({head.device.number: head for head in heads})
