"""Appending rows as the devices that they name, in one transaction."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import pyarrow as pa

from pgbulla.core.binding import CoreError
from pgbulla.core.columnar import ColumnarWriter
from pgbulla.core.history import node_bytes, parse_seal
from pgbulla.core.writer import Writer, new_incarnation
from pgbulla.errors import DataError, IntegrityError, ProgrammingError, VerificationError
from pgbulla.keyring.keyring import Keyring
from pgbulla.keyring.term_keys import TermKeys
from pgbulla.manifest.state import Device, Pin, Table, device_name
from pgbulla.owner.admin import Amendment, amending
from pgbulla.owner.indexing import make_terms, place_written
from pgbulla.owner.screening import Screen
from pgbulla.owner.signing import SealNotes, pinning_committed
from pgbulla.owner.thinning import Coordinator
from pgbulla.read.session import Session, Snapshot
from pgbulla.server import changes
from pgbulla.server.connection import WRITING
from pgbulla.verify.failures import failure
from pgbulla.verify.heads import Head, peaks_of, roots_of
from pgbulla.verify.history import History
from pgbulla.verify.window import Window

_BUNDLES_AT_ONCE = 512
_ROWS_AT_ONCE = 50_000
_PACK_BYTES_AT_ONCE = 4 << 20
# A device's last batch, its seals and its last seal, so that none holds up the next device's batch.
_QUEUED = 3
_REASONS = {
    "TOO_LARGE": "a row has more than the limit of 1 MiB",
    "OUT_OF_RANGE": "a row's time is outside the years 1 to 9999",
}


def check_not_null(table: Table, rows: pa.RecordBatch | pa.Table) -> None:
    schema = table.schema
    for column in schema.columns:
        required = column.not_null or column in (schema.device, schema.time)
        if required and rows[column.name].null_count:
            raise IntegrityError(f'column "{column.name}" of "{table.name}" cannot be NULL')


def check_signer(keyring: Keyring, table: Table, device: Device) -> None:
    if not keyring.signs_as(table, device):
        reason = "is retired" if device.retired else "signs with a key of its own"
        raise ProgrammingError(
            f'device "{device.name}" {reason}, so rows cannot be added as it here'
        )


class _PerhapsThinned(Exception):
    """A check failed on records that another writer may have dropped, to keep a budget."""


class Appender:
    """Give it each device's batches together, in the order of time.

    The server stores one batch while the next is encrypted. All devices share one `incarnation`,
    which names the load. That repeats no key stream, since each has its own keys and one Writer.
    """

    def __init__(self, snapshot: Snapshot, history: History) -> None:
        table = history.table
        self.table, self._snapshot = table, snapshot
        self._server, self.incarnation = snapshot.session.server, new_incarnation()
        self._history = history
        self._heads = {head.device.name: head for head in self._history.heads}
        self._parts = history.offered_parts(history.peaks)
        self._copy = None if table.packed else changes.record_sender(self._server, table)
        self._coordinator = Coordinator(table.budget, table.device_budget) if table.budget else None
        self._sender = self._server.sender
        self._notes = SealNotes(snapshot.session.keyring, history)
        self._screen = Screen(snapshot.manifest.owner, history)
        self._held: list[tuple[Device, list[bytes]]] = []
        self._held_packs: list[bytes] = []
        self._held_rows = 0
        self._open: tuple[Head, Writer] | None = None
        self.moves: dict[int, tuple[int, Pin | None, Pin]] = {}

    def existing(self, name: str, window: Window) -> Iterator[pa.RecordBatch]:
        """The device's checked rows from before this transaction. Read all before appending."""
        # Usually the rows are newer than all that is stored, and the server is not interrupted.
        if window.touches(roots_of([self._heads[name]])).any():
            self.wait()
            try:
                yield from self._history.as_written(self._heads[name], window)
            except VerificationError as error:
                if not self.table.budget:
                    raise
                raise _PerhapsThinned(error, self.table.name, name, window) from None

    def append(self, batch: pa.RecordBatch) -> None:
        """Takes rows of one device, with the names and types of the schema's columns."""
        if not batch.num_rows:
            return
        check_not_null(self.table, batch)
        head, writer = self._writer(device_name(batch[self.table.schema.device.name][0].as_py()))
        terms, keys = self.table.terms, TermKeys(self._snapshot.session.keyring, self.table)
        place = head.device.number, writer.incarnation, writer.next_seq
        values = {column: batch[column.name] for term in terms for column in term.columns}
        with self._explained(head):
            if self._coordinator:
                data = self._coordinator.write(writer, batch)
            else:
                data = writer.write(batch, make_terms(keys, terms, *place, values))
        if self._copy:
            self._send(partial(self._copy, data, [term.name for term in terms]))
        self._held_rows += batch.num_rows
        if len(writer.bundles) >= _BUNDLES_AT_ONCE or self.table.packed:
            self._hold_bundles(head, writer)

    def heartbeat(self, name: str) -> None:
        """Seals an empty epoch, which says that the device had nothing more until now."""
        head, writer = self._writer(name)
        with self._explained(head):
            writer.seal()

    def finish(self) -> None:
        self._close_device()
        # If the server refuses the records, it gets no seal for them.
        self.wait()
        self._send_held()
        self.wait()
        if self._coordinator:
            changes.apply_budget(self._server, self.table)

    def _writer(self, name: str) -> tuple[Head, Writer]:
        if self._open and self._open[0].device.name == name:
            return self._open
        self._close_device()
        head, table, keyring = self._heads[name], self.table, self._snapshot.session.keyring
        number, manifest = head.device.number, self._snapshot.manifest
        if number in self.moves:
            raise ProgrammingError(f'the rows of device "{name}" did not come together')
        check_signer(keyring, table, head.device)
        writer = (ColumnarWriter if table.packed else Writer)(
            table.layout,
            keyring.range_keys(table, number),
            keyring.signing_key(table, number),
            name,
            self.incarnation,
            generation=table.generation,
            device=number,
            owner=manifest.owner,
            table=table.uuid.bytes,
            manifest=manifest.hashes[-1],
        )
        if head.seal:
            peaks = peaks_of([head])
            entries = [
                node_bytes(peaks[i : i + 1]) + self._parts.get(id, b"")
                for i, id in enumerate(peaks["id"].tolist())
            ]
            writer.follow(head.seal, entries)
        self._open = head, writer
        return self._open

    def _close_device(self) -> None:
        if self._open:
            (head, writer), self._open = self._open, None
            if writer.unsealed:
                with self._explained(head):
                    writer.seal()
            self._hold_bundles(head, writer)

    def _hold_bundles(self, head: Head, writer: Writer) -> None:
        bundles, writer.bundles = writer.bundles, []
        if bundles:
            seal, number = parse_seal(bundles[-1]), head.device.number
            pin = Pin(seal.epoch + 1, bytes(seal.history_root))
            self.moves[number] = number, head.pin, pin
            self._held.append((head.device, bundles))
        if isinstance(writer, ColumnarWriter):
            self._held_packs += writer.packs
            writer.packs = []
            full = sum(map(len, self._held_packs)) >= _PACK_BYTES_AT_ONCE
        else:
            full = self._held_rows >= _ROWS_AT_ONCE
        if full or sum(len(bundles) for _, bundles in self._held) >= _BUNDLES_AT_ONCE:
            self._send_held()

    def _send_held(self) -> None:
        """Noting seals costs a write to disk, so those of small devices go together."""
        held, self._held, self._held_rows = self._held, [], 0
        packs, self._held_packs = self._held_packs, []
        if not held:
            return

        def accept() -> None:
            for device, bundles in held:
                for start in range(0, len(bundles), 4 * _BUNDLES_AT_ONCE):
                    some = bundles[start : start + 4 * _BUNDLES_AT_ONCE]
                    changes.accept(self._server, self.table, device, some)

        def accept_packs() -> None:
            names = [device.name for device, bundles in held for _ in bundles]
            every = [bundle for _, bundles in held for bundle in bundles]
            if not self._server.has_extension:
                self._screen.check([device for device, some in held for _ in some], every, packs)
            changes.accept_packs(self._server, self.table, names, every, packs)

        self._notes.before_sending({d.number: self.moves[d.number][2] for d, _ in held})
        self._send(accept_packs if self.table.packed else accept)

    def _send(self, job: Callable[[], Any]) -> None:
        self.wait(_QUEUED - 1)
        self._sender.submit(job)

    def wait(self, left: int = 0) -> None:
        """Until at most `left` sendings are unfinished. With none, the connection is free."""
        while self._sender.pending > left:
            self._sender.result()

    @contextmanager
    def _explained(self, head: Head) -> Iterator[None]:
        try:
            yield
        except CoreError as error:
            if reason := _REASONS.get(error.status):
                raise DataError(f'device "{head.device.name}": {reason}') from None
            number, epoch = head.device.number, head.pin.epochs - 1
            raise failure(error, "a peak of the history is", self.table, number, epoch) from None


def _history(snapshot: Snapshot, table_name: str, names: Sequence[str]) -> History:
    table = snapshot.table(table_name)
    if unknown := [name for name in names if name not in table.devices]:
        raise ProgrammingError(f'device "{unknown[0]}" is not enrolled in "{table.name}"')
    return snapshot.history(table, [table.devices[name] for name in names])


@contextmanager
def _reading_again(session: Session) -> Iterator[None]:
    """Once the writer has rolled back, one snapshot tells a budget's work from a lie."""
    try:
        yield
    except _PerhapsThinned as doubt:
        error, table, device, window = doubt.args

        def check(snapshot: Snapshot) -> None:
            _history(snapshot, table, [device]).check_whole(window)

        session.read(check)
        raise error from None


@contextmanager
def _transaction(session: Session, amend: Callable[[Amendment], None] | None) -> Iterator[Snapshot]:
    if amend:
        with amending(session) as amendment:
            amend(amendment)
            yield amendment.snapshot
    else:
        with session.snapshot(WRITING) as snapshot:
            yield snapshot


@contextmanager
def appending(
    session: Session,
    devices: Mapping[str, Sequence[str]],
    amend: Callable[[Amendment], None] | None = None,
) -> Iterator[dict[str, Appender]]:
    """An Appender for each table, given the enrolled devices that it will write as.

    Other writers of those devices wait. All is sealed and committed when the block ends, together
    with what `amend` declares.
    """
    with _reading_again(session), _transaction(session, amend) as first:
        for name in sorted(devices):
            changes.lock_devices(session.server, first.table(name).name, devices[name])
        snapshot, histories = session.latest(
            lambda view: (view, [_history(view, *each) for each in devices.items()])
        )
        appenders = {each.table.name: Appender(snapshot, each) for each in histories}
        yield appenders
        for appender in appenders.values():
            appender.finish()
    for appender in appenders.values():
        with pinning_committed():
            session.keyring.pins.move_seals(appender.table, list(appender.moves.values()))
    for appender in appenders.values():
        place_written(session, appender.table)
