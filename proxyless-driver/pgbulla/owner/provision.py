"""The owner's side: enrolling a board, and giving it what it needs and no more."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple
from uuid import UUID

from pgbulla.core import device as core
from pgbulla.core.crypto import SigningKey
from pgbulla.core.values import Names
from pgbulla.errors import DataError, ProgrammingError
from pgbulla.keyring.keyring import Keyring
from pgbulla.keyring.term_keys import TermKeys
from pgbulla.manifest.state import Device, Manifest, Table, device_name
from pgbulla.model.terms.declare import TOKENS
from pgbulla.model.types import Family
from pgbulla.owner import admin
from pgbulla.owner.indexing import device_terms
from pgbulla.owner.restores import lost_devices
from pgbulla.read.session import Session, Snapshot

MAX_EPOCH_ROWS = 65_536
MAX_TEXT_SIZE = 1_000_000
_MICROSECOND = timedelta(microseconds=1)
_SEAL_WITHIN = timedelta(milliseconds=1), timedelta(days=366)


@dataclass(frozen=True)
class Options:
    """With `column_keys`, the board gets the fleet-wide keys of equality and order terms."""

    public_key: bytes | None = None
    column_keys: bool = False
    epoch_rows: int = 4096
    text_size: int = 128
    seal_within: timedelta | None = None

    def __post_init__(self) -> None:
        if self.public_key is not None and len(self.public_key) != 32:
            raise ProgrammingError("a public key has 32 bytes, written as 64 hex digits")
        if not 1 <= self.epoch_rows <= MAX_EPOCH_ROWS:
            raise ProgrammingError(f"an epoch has from 1 to {MAX_EPOCH_ROWS} records")
        if not 0 <= self.text_size <= MAX_TEXT_SIZE:
            raise ProgrammingError(f"the text size is from 0 to {MAX_TEXT_SIZE} bytes")
        least, most = _SEAL_WITHIN
        if self.seal_within is not None and not least <= self.seal_within <= most:
            raise ProgrammingError("the time to seal within is from a millisecond to a year")


class _Signer(NamedTuple):
    seed: bytes
    public_key: bytes


def roster_name(table: Table, name: str) -> str:
    """The name in the one spelling that the device column's type has for it."""
    type = table.schema.device.type
    try:
        if type.exact:
            int(name).to_bytes(type.arrow.byte_width, signed=True)
            return device_name(int(name))
        if type.family is Family.UUID:
            return device_name(UUID(name))
        if b"\0" not in name.encode():
            return name
    except (OverflowError, ValueError):
        pass
    raise DataError(f'devices of "{table.name}" are named by {type}, which {name!r} is not')


def add(session: Session, table_name: str, names: Sequence[str], options: Options) -> list[bytes]:
    """Enrols new devices in one entry of the manifest, all or none, and returns their blobs."""
    if options.public_key and len(names) > 1:
        raise ProgrammingError("a public key is of one board: add such boards one at a time")
    with session.snapshot() as snapshot:
        table = snapshot.table(table_name)
    counts = Counter(roster_name(table, name) for name in names)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise ProgrammingError(f'the device "{repeated[0]}" is named twice')
    signers = {name: _signer(options) for name in counts}
    keys = {name: signer.public_key for name, signer in signers.items()}
    admin.enrol(session, table_name, keys, only_new=True)
    return _blobs(session, table_name, signers, options)


def replace(session: Session, table_name: str, name: str, options: Options) -> bytes:
    """Ends the old key's use at the last accepted seal, and returns a blob that goes on from it."""
    name, signer = _named(session, table_name, name), _signer(options)
    with session.snapshot() as snapshot:
        lost = lost_devices(session.keyring, snapshot.manifest, snapshot.table(table_name))
    if any(device.name == name for device in lost):
        # Enrolled under a key of its own first, so that the manifest records a board as lost.
        admin.enrol(session, table_name, {name: SigningKey(os.urandom(32)).public})
    admin.set_signer(session, table_name, name, signer.public_key)
    return _blobs(session, table_name, {name: signer}, options)[0]


def retire(session: Session, table_name: str, name: str) -> Device:
    return admin.set_signer(session, table_name, _named(session, table_name, name), None)


def _named(session: Session, table_name: str, name: str) -> str:
    with session.snapshot() as snapshot:
        return roster_name(snapshot.table(table_name), name)


def _signer(options: Options) -> _Signer:
    """The seed is random, not derived: the keyring cannot sign as a board."""
    if options.public_key:
        return _Signer(b"", options.public_key)
    return _Signer(seed := os.urandom(32), SigningKey(seed).public)


def _blobs(
    session: Session, table_name: str, signers: Mapping[str, _Signer], options: Options
) -> list[bytes]:
    with session.snapshot() as snapshot:
        table = snapshot.table(table_name)
        devices = [table.devices[name] for name in signers]
        begun = {head.device.name for head in snapshot.history(table, devices).heads if head.seal}
        histories = {name: _history(snapshot, table, table.devices[name]) for name in begun}
    return [
        _blob(
            session.keyring,
            snapshot.manifest,
            table,
            device,
            signers[device.name],
            histories.get(device.name, b""),
            options,
        )
        for device in devices
    ]


def _blob(
    keyring: Keyring,
    manifest: Manifest,
    table: Table,
    device: Device,
    signer: _Signer,
    history: bytes,
    options: Options,
) -> bytes:
    # Readers learn from the manifest which keys a board takes with it when it is lost.
    if device.generation != table.generation:
        raise ProgrammingError(f'"{table.name}" was rotated meanwhile: run bulla device replace')
    payload = table.schema.payload
    rules = [core.rule(c.not_null, c.type.utf8, c.type.bounds) for c in payload]
    sections = {
        "rules": b"".join(rules),
        **_terms(keyring, table, device.number, options.column_keys),
        "seed": signer.seed,
        "history": history,
        "names": bytes(Names.of(table.schema)),
    }
    # Only if it is asked for, since firmware of 0.1.0 refuses a blob that has it.
    if options.seal_within:
        sections["seal_within"] = (options.seal_within // _MICROSECOND).to_bytes(8, "little")
    return core.make_blob(
        table.layout.c,
        keyring.device_key(table, device.number, table.generation),
        sections,
        generation=table.generation,
        device=device.number,
        epoch_rows=options.epoch_rows,
        text_size=options.text_size * any(c.type.variable for c in payload),
        owner=manifest.owner,
        table=table.uuid.bytes,
        manifest=manifest.hashes[-1],
        public_key=signer.public_key,
    )


def _history(snapshot: Snapshot, table: Table, device: Device) -> bytes:
    """The last seal and the entries of its peaks, all checked."""
    history = snapshot.history(table, [device])
    return history.heads[0].seal + b"".join(history.entries(history.peaks))


def _terms(keyring: Keyring, table: Table, number: int, column_keys: bool) -> dict[str, bytes]:
    specs: list[bytes] = []
    combs: list[bytes] = []
    for term, key, width, _ in device_terms(keyring, table):
        if term.scheme == "elgamal":
            combs += core.comb(key[:32]), core.comb(key[32:])
        if term.scheme not in TOKENS:
            key = TermKeys(keyring, table).sum_key(term, number)
        elif not column_keys:
            continue
        form = term.column.type.token_form
        column = table.schema.payload.index(term.column)
        specs.append(
            core.term_spec(term.scheme, form, id=term.number, column=column, width=width, key=key)
        )
    return {"terms": b"".join(specs), "combs": b"".join(combs)}
