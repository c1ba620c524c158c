"""Holding a manifest and heads against the pins: what this keyring has seen of them before.

A pin is a count and a hash. Whatever the server shows now must extend it, or the server has rolled
back or forked. Two processes may each have moved a pin. The loser's stays as a rival, which must
be extended too, until one history has been seen to extend both.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, TypeAlias
from uuid import UUID

from pgbulla.errors import StaleError
from pgbulla.manifest.state import Manifest, Pin, Table
from pgbulla.verify.heads import Head, check_pins
from pgbulla.verify.manifest import ManifestPin, check_pin
from pgbulla.verify.tree import Walk

# Asks whether the server says that it is a standby.
IsStandby: TypeAlias = Callable[[], bool]


@dataclass(frozen=True)
class Seen:
    """The pins at one moment. Take it before the server's snapshot, or a race looks like a lie."""

    addresses: Mapping[str, str] = field(default_factory=dict)
    manifests: Mapping[str, ManifestPin] = field(default_factory=dict)
    seals: Mapping[bytes, Mapping[int, Pin]] = field(default_factory=dict)
    rivals: Mapping[bytes | str, Sequence[tuple[int, Pin]]] = field(default_factory=dict)
    starts_over: int = 0

    def fields(self) -> dict[str, Any]:
        """As grants and backups carry them. A rival is one more pin of its subject."""
        manifests = [[pin.database, pin.entries, pin.hash.hex()] for pin in self.manifests.values()]
        seals = [(table, *each) for table, pins in self.seals.items() for each in pins.items()]
        for subject, rivals in self.rivals.items():
            if isinstance(subject, str):
                manifests += [[subject, pin.epochs, pin.root.hex()] for _, pin in rivals]
            else:
                seals += [(subject, *rival) for rival in rivals]
        return {
            "addresses": dict(self.addresses),
            "manifests": manifests,
            "seals": [[str(UUID(bytes=t)), d, pin.epochs, pin.root.hex()] for t, d, pin in seals],
        }

    @classmethod
    def parse(cls, fields: Mapping[str, Any]) -> Self:
        """For Pins.merge(), which takes any number of pins for one subject as rivals."""
        rivals: dict[bytes | str, list[tuple[int, Pin]]] = {}
        for database, entries, hash in fields["manifests"]:
            rivals.setdefault(str(database), []).append((0, Pin(entries, bytes.fromhex(hash))))
        for table, device, epochs, root in fields["seals"]:
            pin = Pin(epochs, bytes.fromhex(root))
            rivals.setdefault(UUID(table).bytes, []).append((device, pin))
        return cls(dict(fields["addresses"]), rivals=rivals)


class Advance(NamedTuple):
    """For the keyring: each (device, old pin, new pin), and the rivals that are now settled."""

    moves: list[tuple[int, Pin | None, Pin]]
    rivals: list[tuple[int, Pin]]


def check_seen_manifest(
    manifest: Manifest, seen: Seen, address: str, is_standby: IsStandby
) -> None:
    """It must be that of the database last seen at the address, and extend its pins."""
    database = seen.addresses.get(address, manifest.database)
    if pin := seen.manifests.get(database):
        newest = max([pin.entries, *(r.epochs for _, r in seen.rivals.get(database, ()))])
        if manifest.database == database or not manifest.hashes:
            _check_lag(is_standby, len(manifest.hashes), newest, "entries of the manifest")
        check_pin(manifest, pin)
        for _, rival in seen.rivals.get(database, ()):
            check_pin(manifest, ManifestPin(database, *rival))
    elif manifest.hashes and database != manifest.database:
        check_pin(manifest, ManifestPin(database, 1, b""))


def check_seen_heads(
    table: Table, heads: Sequence[Head], seen: Seen, walk: Walk, is_standby: IsStandby
) -> Advance:
    def check(pinned: list[tuple[Head, Pin]]) -> None:
        behind = [(head, pin) for head, pin in pinned if head.pin.epochs < pin.epochs]
        for head, pin in behind[:1]:
            where = table.name, head.device.name, head.pin.epochs
            _check_lag(is_standby, head.pin.epochs, pin.epochs, "epochs", *where)
        check_pins(table, pinned, walk)

    pins = seen.seals.get(table.uuid.bytes, {})
    moved = [(h, pin) for h in heads if h.pin != (pin := pins.get(h.device.number))]
    check([(head, pin) for head, pin in moved if pin])
    settled = []
    if rivals := seen.rivals.get(table.uuid.bytes):
        asked = {head.device.number: head for head in heads}
        settled = [(number, pin) for number, pin in rivals if number in asked]
        for number, pin in settled:
            check([(asked[number], pin)])
    return Advance([(h.device.number, pin, h.pin) for h, pin in moved if h.seal], settled)


def _check_lag(is_standby: IsStandby, shown: int, pinned: int, what: str, *where: Any) -> None:
    """Lag cannot be told from a rollback, so a standby's word changes only the error's kind."""
    if shown < pinned and is_standby():
        raise StaleError(
            f"the server says that it is a standby, and has {shown} of the {pinned} {what} that"
            " this keyring has seen. If it does not catch up, it was rolled back",
            *where,
        )
