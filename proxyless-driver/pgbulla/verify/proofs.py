"""Holding a saved proof against what the keyring has seen since.

Replaying a proof shows that its manifest and seals are signed and agree with each other. But its
holder chose them, and may have picked a manifest from before a stolen key was replaced. So:

- The proof's manifest and the keyring's must be one chain.
- Where later entries pin a device's history, the proof's must not go past the pin, and must be a
  part of it. Two roots of different lengths cannot be compared offline, so a shorter history
  by a replaced key passes only if the keyring has witnessed it. A new path leaves the key in
  force, so there the verdict warns.
- Whatever is left to the holder's choice is named, in a Basis.
"""

import hashlib
import struct
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple
from uuid import UUID

from pgbulla.errors import AlteredError, RolledBackError, VerificationError
from pgbulla.manifest.exclusions import Exclusion
from pgbulla.manifest.state import Device, Manifest, Pin, Table
from pgbulla.verify.disclosure import Opened
from pgbulla.verify.heads import Head, check_pins, is_moot
from pgbulla.verify.manifest import ManifestPin, extend, last_states
from pgbulla.verify.tree import Walk
from pgbulla.verify.verdict import Verdict, counted, described, exclusion_fields, to_datetime

_SIGNATURE = 64


class Known(NamedTuple):
    """What a keyring holds on one database. `entries` is the longest manifest that it has whole."""

    addresses: Sequence[str] = ()
    manifests: Sequence[ManifestPin] = ()
    entries: Sequence[bytes] = ()
    seals: Mapping[UUID, Sequence[tuple[int, Pin]]] = {}
    witnessed: Mapping[UUID, Collection[bytes]] = {}


class Standing(NamedTuple):
    """A device's history in the proof, and the most epochs that the keyring has seen of it."""

    table: Table
    head: Head
    seen: int
    unconfirmed: bool

    def __str__(self) -> str:
        head = self.head
        parts = [counted(head.pin.epochs, "epoch"), counted(head.rows, "record")]
        if head.sealed_at is not None:
            parts.append(f"sealed at {to_datetime(head.sealed_at):%Y-%m-%d %H:%M:%S} UTC")
        if self.seen > head.pin.epochs:
            parts.append(f"but this keyring has seen {counted(self.seen, 'epoch')}")
        if self.unconfirmed:
            parts.append("warning: not compared with what a later path pinned; check with --online")
        return f"{self.table.name}, device {head.device.name!r}: {', '.join(parts)}"

    def as_json(self) -> dict[str, Any]:
        return {
            "table": self.table.name,
            "device": self.head.device.name,
            "epochs": self.head.pin.epochs,
            "records": self.head.rows,
            "root": self.head.pin.root.hex(),
            "keyring_epochs": self.seen,
            "unconfirmed": self.unconfirmed,
        }


@dataclass(frozen=True)
class Basis:
    """All that a proof's holder could choose, besides the query and a sample's seed.

    `disclosed` is what the keys in it open, if it is for an outsider.
    """

    manifest: ManifestPin
    known: Known
    devices: Sequence[Standing]
    later_exclusions: Sequence[tuple[str, Exclusion]]
    later_corrections: Sequence[tuple[str, int]] = ()
    changed_since: Sequence[str] = ()  # of the views and reference tables that it uses
    disclosed: Sequence[Opened] | None = None
    disclosed_objects: Mapping[str, str] = field(default_factory=dict)  # what, by name

    @property
    def keyring_entries(self) -> int:
        return max((pin.entries for pin in self.known.manifests), default=0)

    @property
    def unchecked_entries(self) -> int:
        """Later entries of which the keyring has only a pin."""
        return max(self.keyring_entries - max(self.manifest.entries, len(self.known.entries)), 0)

    @property
    def fingerprint(self) -> str:
        """Equal for two proofs only if they have the same manifest and histories."""
        digest = hashlib.sha256(b"bulla/1/basis\0" + self.manifest.hash)
        for table, head, *_ in self.devices:
            place = struct.pack("<III", table.id, head.device.number, head.pin.epochs)
            digest.update(place + head.pin.root)
        return digest.hexdigest()[:32]

    def __str__(self) -> str:
        epochs = counted(sum(each.head.pin.epochs for each in self.devices), "epoch")
        return (
            f"proved of database {self.manifest.database} at manifest entry"
            f" {self.manifest.entries - 1} and {epochs}, fingerprint {self.fingerprint}"
        )

    def details(self) -> Iterator[str]:
        if not self.known.manifests and self.disclosed is not None:
            yield (
                "warning: without a keyring, nothing shows whether there are later seals,"
                " exclusions, corrections or changes of keys"
            )
        elif not self.known.manifests:
            yield "warning: this keyring has never seen that database"
        elif self.known.addresses:
            yield f"this keyring has seen that database at {', '.join(self.known.addresses)}"
        if self.keyring_entries > self.manifest.entries:
            yield f"the manifest has since reached entry {self.keyring_entries - 1}"
        if self.unchecked_entries:
            yield (
                "warning: this keyring lacks those entries, which may have replaced a stolen key:"
                " check with --online"
            )
        for name, exclusion in self.later_exclusions:
            yield f"warning: the proof is from before {name}'s {described(exclusion)}"
        for name, count in self.later_corrections:
            yield f"warning: the proof is from before {counted(count, 'correction')} of {name}"
        for name in self.changed_since:
            yield f"warning: the proof is from before {name} was last changed"
        yield from map(str, self.devices)
        if self.disclosed is not None:
            lines = [line for opened in self.disclosed for line in opened.lines()]
            lines += [f"{name}: {what}" for name, what in self.disclosed_objects.items()]
            yield from (f"discloses of {line}" for line in lines)
            yield f"discloses {'no key, only ' * (not lines)}the schema and devices of every table"

    def as_json(self) -> dict[str, Any]:
        return {
            "database": self.manifest.database,
            "addresses": list(self.known.addresses),
            "manifest": {
                "entries": self.manifest.entries,
                "hash": self.manifest.hash.hex(),
                "keyring_entries": self.keyring_entries,
                "unchecked_entries": self.unchecked_entries,
            },
            "fingerprint": self.fingerprint,
            "devices": [each.as_json() for each in self.devices],
            "disclosed": self.disclosed and [opened.as_json() for opened in self.disclosed],
            "disclosed_objects": dict(self.disclosed_objects),
            "changed_since": list(self.changed_since),
            "later_exclusions": [
                {"table": name} | exclusion_fields(each) for name, each in self.later_exclusions
            ],
            "later_corrections": dict(self.later_corrections),
        }


def check_database(manifest: Manifest, expected: str) -> None:
    if manifest.database != expected:
        raise AlteredError(f"the proof is of the database {manifest.database}, not of {expected}")


def check_proof(
    manifest: Manifest, heads: Mapping[UUID, Mapping[int, Head]], known: Known, verdict: Verdict
) -> tuple[Verdict, Basis]:
    """`heads` are all that the replay checked, by table and device."""
    _check_one_chain(manifest, known)
    later = last_states(manifest, known.entries[len(manifest.entries) :])
    devices: list[Standing] = []
    exclusions, corrections = [], []
    for table in sorted(manifest.tables.values(), key=lambda table: table.id):
        if table.uuid in heads:
            devices += _standings(table, later[table.uuid], heads[table.uuid], known)
            since = later[table.uuid].exclusions[len(table.exclusions) :]
            exclusions += [(table.name, exclusion) for exclusion in since]
            if count := len(later[table.uuid].corrections) - len(table.corrections):
                corrections.append((table.name, count))
    held = {(each.table.name, each.head.device.number): each.head for each in devices}
    tables = [
        replace(table, heads=[held[table.name, head.device.number] for head in table.heads])
        for table in verdict.tables
    ]
    changed = _changed(manifest, extend(manifest, known.entries[len(manifest.entries) :]), verdict)
    basis = Basis(ManifestPin.of(manifest), known, devices, exclusions, corrections, changed)
    return replace(verdict, tables=tables), basis


def _changed(then: Manifest, now: Manifest, verdict: Verdict) -> list[str]:
    def state(manifest: Manifest, name: str) -> object:
        table = manifest.reference(name)
        return (table.uuid, table.version) if table else manifest.views.get(name)

    return [name for name in verdict.named if state(then, name) != state(now, name)]


def check_extended(
    table: Table, heads: Sequence[Head], saved: Mapping[int, Head], walk: Walk
) -> list[tuple[int, Pin]]:
    """Returns the saved histories that are now proved to be a part of today's `heads`."""
    pinned = [(head, saved[head.device.number].pin) for head in heads]
    check_pins(table, pinned, walk)
    return [(head.device.number, pin) for head, pin in pinned if not is_moot(head, pin)]


def _check_one_chain(manifest: Manifest, known: Known) -> None:
    both = zip(manifest.entries, known.entries, strict=False)
    if any(ours[:-_SIGNATURE] != theirs[:-_SIGNATURE] for ours, theirs in both) or any(
        pin.entries <= len(manifest.hashes) and manifest.hashes[pin.entries - 1] != pin.hash
        for pin in known.manifests
    ):
        raise RolledBackError("the proof's manifest has forked from the one this keyring has seen")


def _standings(
    table: Table, later: Table, heads: Mapping[int, Head], known: Known
) -> Iterator[Standing]:
    seen: dict[int, list[Pin]] = {}
    for number, pin in known.seals.get(table.uuid, ()):
        seen.setdefault(number, []).append(pin)
    for number, head in sorted(heads.items()):
        device = later.roster[number]
        pins = [*seen.get(number, ()), *device.pins]
        witnessed = known.witnessed.get(table.uuid, ())
        settled = not head.seal or _check_history(table, head, device, pins, witnessed)
        dated = head.bound or device.pins == head.device.pins
        most = max((pin.epochs for pin in pins), default=0)
        yield Standing(table, head if dated else replace(head, sealed_at=None), most, not settled)


def _check_history(
    table: Table, head: Head, later: Device, pins: Sequence[Pin], witnessed: Collection[bytes]
) -> bool:
    """Returns False if a later path's pin could not be compared with it."""
    was, epochs = head.device, head.pin.epochs
    place = table.name, was.name, epochs - 1
    if any(pin.epochs == epochs and pin != head.pin for pin in pins):
        raise RolledBackError("the proof has forked from the history this keyring has seen", *place)
    # From each of these epochs on, the key that the proof's manifest trusts is no longer enough.
    ends = [first for first, _ in later.signers[len(was.signers) :]]
    ends += [first for first, _ in later.paths[len(was.paths) :]]
    if not ends:
        return True
    changed = "the owner has since changed the device's key or path"
    if epochs > min(ends):
        raise AlteredError(f"{changed}, from epoch {min(ends)} on", *place)
    confirmed = head.pin in pins or head.pin.root in witnessed
    if not confirmed and later.signers != was.signers:
        raise VerificationError(
            f"{changed}, and this keyring cannot tell if the proof's seals are those that the owner"
            " kept. With --online, the server is asked to prove it",
            *place,
        )
    return confirmed
