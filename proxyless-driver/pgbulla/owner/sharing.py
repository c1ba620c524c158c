"""The owner's side of sharing: granting, revoking, and starting new generations of keys."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pgbulla.core import boxes, ranges
from pgbulla.core.history import parse_seal
from pgbulla.errors import ProgrammingError
from pgbulla.keyring import files
from pgbulla.keyring.exposure import open_note
from pgbulla.keyring.grants import Grant, Share
from pgbulla.keyring.keyring import Keyring
from pgbulla.keyring.objects import reference_key
from pgbulla.keyring.transfer import grant_file
from pgbulla.manifest.objects import Reference
from pgbulla.manifest.state import Device, Manifest, Table
from pgbulla.model.schema import MAX_TIME, MIN_TIME
from pgbulla.owner.admin import Amendment, amend_terms, amending
from pgbulla.owner.objects import prepare_grant
from pgbulla.read.session import Session, Snapshot
from pgbulla.verify.disclosure import Opened
from pgbulla.verify.manifest import ManifestPin
from pgbulla.verify.pins import Seen

MAX_NAME_BYTES = 128
# Every reader fetches the manifest, so keys past this size travel by file instead.
MAX_RENEWAL_BYTES = 64 << 10
# Writers that began under the old generation must have committed before the new one starts.
_ALONE = "ACCESS EXCLUSIVE"


@dataclass
class Rotation:
    """`stranded` names the grantees whose new keys were too many for the manifest."""

    tables: list[Table] = field(default_factory=list)
    stranded: set[str] = field(default_factory=set)
    references: list[Reference] = field(default_factory=list)


def share(
    table: Table, devices: Sequence[str] = (), start: int | None = None, end: int | None = None
) -> Share:
    """Keys open whole epochs, so it has those that lie within `start` and the excluded `end`."""
    if unknown := [name for name in devices if name not in table.devices]:
        raise ProgrammingError(f'table "{table.name}" has no device "{unknown[0]}"')
    epoch, numbers = table.schema.epoch, sorted({table.devices[name].number for name in devices})
    whole = Share(table.uuid, table.name, epoch, tuple(numbers) or None)
    if start is None and end is None:
        return whole
    first = MIN_TIME // epoch if start is None else -(-start // epoch)
    last = MAX_TIME // epoch if end is None else end // epoch - 1
    if first > last:
        raise ProgrammingError(
            f'no whole epoch of "{table.name}" lies between those times, and keys open whole epochs'
        )
    if not table.roster:
        raise ProgrammingError(
            f'"{table.name}" has no devices yet, and a grant with times is for those enrolled now'
        )
    listed = whole.devices or tuple(range(len(table.roster)))
    return replace(whole, devices=listed, first=first, last=last)


def whole_share(table: Reference) -> Share:
    """A reference table has no devices or periods, and is granted whole."""
    return Share(table.uuid, table.name, 1)


def grant(
    session: Session, name: str, shares: Sequence[Share], path: Path, to: bytes | None = None
) -> Grant:
    """Records the grant and then writes its file, so that none exists that cannot be revoked."""
    if not 0 < len(name.encode()) <= MAX_NAME_BYTES or not name.isprintable():
        raise ProgrammingError(f"a grantee's name is 1 to {MAX_NAME_BYTES} bytes of printable text")
    files.check_new(path)
    keyring, secret = session.keyring, os.urandom(32) if shares and to is None else b""
    recipient = boxes.recipient(secret) if secret else to or b""
    if to is not None:
        try:
            boxes.seal(b"", to)
        except ValueError:
            raise ProgrammingError("that is not a key that bulla keys identity printed") from None
    with amending(session) as amendment:
        snapshot, keyed = amendment.snapshot, []
        named = [snapshot.manifest.reference(s.name) or snapshot.table(s.name) for s in shares]
        tables = [table for table in named if isinstance(table, Table)]
        for each, table in zip(shares, named, strict=True):
            if table.uuid != each.table:
                raise ProgrammingError(f'table "{table.name}" was dropped meanwhile')
            keys = {g: _keys(keyring, table, each, g) for g in range(table.generation + 1)}
            keyed.append(replace(each, keys=keys))
        seals = {
            table.uuid.bytes: {
                head.device.number: head.pin for head in snapshot.history(table).heads if head.seal
            }
            for table in (tables if shares else snapshot.manifest.tables.values())
        }
        made = Grant(
            os.urandom(16).hex(), name, snapshot.manifest.database, recipient, keyed, secret
        )
        made = replace(made, views=prepare_grant(amendment, made))
        _declare(amendment, made)
    pins = Seen({}, {made.database: ManifestPin.of(amendment.manifest)}, seals)
    files.export(path, grant_file(keyring, made, pins, to is not None))
    return made


def _declare(amendment: Amendment, made: Grant) -> None:
    key = amendment.snapshot.session.keyring.secret("grants")
    note = boxes.close(files.compact(made.without_keys().fields()), key)
    amendment.declare({"change": "grant", "id": made.id, "note": files.text(note)})


def declare_disclosure(session: Session, disclosed: Iterable[Opened]) -> None:
    """An epoch's key can forge its records' tags, on which readers of terms rely.

    So the manifest gets a grant of those devices that has ended already. A grantee's keys are
    known to be in other hands.
    """
    shares = [
        Share(table.uuid, table.name, table.schema.epoch, tuple(sorted(devices)))
        for opened in disclosed
        if (table := opened.table).terms
        and (devices := set(opened.nodes("epoch")["device"].tolist()))
    ]
    if shares and session.keyring.is_owner:
        with amending(session) as amendment:
            made = Grant(os.urandom(16).hex(), "", amendment.manifest.database, b"", shares)
            _declare(amendment, made)
            amendment.declare({"change": "revoke", "ids": [made.id]})


def grants(keyring: Keyring, manifest: Manifest) -> list[Grant]:
    """Those not revoked, without their keys."""
    return [open_note(keyring, note) for note in manifest.grants.values()]


def revoke(session: Session, name: str) -> Rotation:
    """Ends all of a name's grants, and starts a new generation in the tables that they opened."""
    with amending(session, _ALONE) as amendment:
        ended = [each for each in grants(session.keyring, amendment.manifest) if each.name == name]
        if not ended:
            raise ProgrammingError(f'"{name}" has no grant: bulla keys list shows who has')
        manifest = amendment.declare({"change": "revoke", "ids": [each.id for each in ended]})
        opened = {share.table for each in ended for share in each.shares}
        return _rotate(amendment, [t.name for t in _keyed(manifest) if t.uuid in opened])


def rotate(session: Session, names: Sequence[str] = ()) -> Rotation:
    """Starts a new generation in these tables, or all. maintain() then fills in their new terms."""
    with amending(session, _ALONE) as amendment:
        return _rotate(amendment, names or [table.name for table in _keyed(amendment.manifest)])


def can_match(table: Table, part: Share) -> bool:
    """Whether terms link the records of a share to records that it does not open."""
    return any(term.reveals and (part.devices or term.group) for term in table.terms)


def boards_behind(snapshot: Snapshot, table: Table) -> Iterator[Device]:
    """The boards that have not yet sealed under the table's generation. Hosts follow at once."""
    keyring = snapshot.session.keyring
    boards = [
        device
        for device in (table.roster if table.generation else ())
        if not (device.retired or keyring.signs_as(table, device))
    ]
    for head in snapshot.history(table, boards).heads if boards else ():
        if not head.seal or parse_seal(head.seal).generation < table.generation:
            yield head.device


def _keyed(manifest: Manifest) -> list[Table | Reference]:
    return [*manifest.tables.values(), *manifest.references.values()]


def _rotate(amendment: Amendment, names: Collection[str]) -> Rotation:
    keyring, done = amendment.snapshot.session.keyring, Rotation()
    generation, standing = amendment.manifest.generation + 1, grants(keyring, amendment.manifest)
    references = [table for table in amendment.manifest.references.values() if table.name in names]
    sealed = [name for name in names if not amendment.manifest.reference(name)]
    tables: list[Table | Reference] = [*_with_partners(amendment.snapshot, sealed), *references]
    for table in tables:
        # The server sees the renewals even if it aborts, and the number is then used again.
        salt, renewals = os.urandom(16), {}
        salted = replace(table, salts={generation: salt})
        for each, part in [(g, s) for g in standing for s in g.shares if s.table == table.uuid]:
            if 32 * len(part.devices or ()) * len(part.ranges) > MAX_RENEWAL_BYTES:
                done.stranded.add(each.name)
            else:
                box = boxes.seal(_keys(keyring, salted, part, generation), each.recipient)
                renewals[each.id] = files.text(box)
        change = {"salt": salt.hex(), "generation": generation, "renewals": renewals}
        if isinstance(table, Reference):
            amendment.declare({"change": "rotate_reference", "uuid": str(table.uuid), **change})
            done.references.append(amendment.manifest.references[table.uuid])
            continue
        amendment.declare({"change": "rotate", "table": table.name, **change})
        if table.terms:
            amend_terms(amendment, table.name, table.term_options)
        done.tables.append(amendment.manifest.tables[table.name])
    return done


def _with_partners(snapshot: Snapshot, names: Collection[str]) -> list[Table]:
    """The tables of a join group share a key, so they move together."""
    tables = [snapshot.table(name) for name in dict.fromkeys(names)]
    for table in tables:
        groups = {term.group for term in table.terms if term.group}
        tables += [
            other
            for other in snapshot.manifest.tables.values()
            if other not in tables and any(term.group in groups for term in other.terms)
        ]
    return tables


def _keys(keyring: Keyring, table: Table | Reference, part: Share, generation: int) -> bytes:
    if isinstance(table, Reference):
        return reference_key(keyring, table, generation)
    if part.devices is None:
        return keyring.table_key(table, generation)
    device_keys = (keyring.device_key(table, device, generation) for device in part.devices)
    return b"".join(ranges.keys_of(key, part.ranges) for key in device_keys)
