"""The owner's side of paths: fixing them in the manifest, and listing them for gateways."""

from collections.abc import Sequence

import numpy as np

from pgbulla.core.history import Mask, Nodes, pick
from pgbulla.core.ids import epoch_of, first_epoch_of
from pgbulla.errors import ProgrammingError, VerificationError
from pgbulla.manifest.endorsements import check_path
from pgbulla.manifest.paths import Path, Relay, alike
from pgbulla.manifest.routes import Route
from pgbulla.manifest.state import Manifest
from pgbulla.owner.admin import amending
from pgbulla.read.session import Session, Snapshot
from pgbulla.server import changes

_BATCH = 4096


def set_path(session: Session, table_name: str, names: Sequence[str], path: Path | None) -> None:
    """From each device's next epoch on. None lets its seals come any way again."""
    if path:
        check_path(path)
    with amending(session) as amendment:
        table, devices = amendment.snapshot.table(table_name), []
        for name in dict.fromkeys(names):
            if not (device := table.devices.get(name)):
                raise ProgrammingError(f'table "{table.name}" has no device "{name}"')
            if path and (device.retired or session.keyring.signs_as(table, device)):
                raise ProgrammingError(
                    f'"{name}" is retired or written by this host: only a board can have a path'
                )
            devices.append(device)
        changes.lock_devices(session.server, table.name, [device.name for device in devices])
        # A proof that is lost must not keep the owner from setting another path.
        heads = amendment.snapshot.history(table, devices, paths=False).heads
        amendment.declare(
            {
                "change": "set_path",
                "table": table.name,
                "relays": path and path.as_json(),
                "devices": [[h.device.number, h.pin.epochs, h.pin.root.hex()] for h in heads],
            }
        )
        changes.set_path(session.server, table, devices, path.hash if path else None)


def unendorsed(
    snapshot: Snapshot, table_name: str, names: Sequence[str]
) -> list[VerificationError]:
    """The faults among the epochs that the devices' latest change of path pinned.

    Those before the change before it were reported then. Excluded epochs need no proof.
    """
    table = snapshot.table(table_name)
    devices = [table.devices[name] for name in dict.fromkeys(names)]
    history = snapshot.history(table, devices, paths=False)
    firsts, ends = np.zeros((2, len(table.roster)), np.int64)
    for device in devices:
        if len(device.paths) > 1 and device.paths[-2][1]:
            firsts[device.number], ends[device.number] = (first for first, _ in device.paths[-2:])

    def pinned(nodes: Nodes) -> Mask:
        after = epoch_of(nodes["id"]) >= firsts[nodes["device"]]
        return np.asarray(after & (first_epoch_of(nodes["id"]) < ends[nodes["device"]]))

    nodes, failures = history.walk().refine(history.roots, pinned), []
    leaves = pick(nodes, pinned(nodes))
    for start in range(0, len(leaves), _BATCH):
        failures += history.path_failures(leaves[start : start + _BATCH])
    return failures


def look_alikes(manifest: Manifest, path: Path) -> list[tuple[Relay, Relay]]:
    """Each relay of the path, with each other key that the manifest has under a like name."""
    devices = (device for table in manifest.tables.values() for device in table.roster)
    paths = dict.fromkeys(one for device in devices for _, one in device.paths if one)
    known = dict.fromkeys(relay for one in paths for relay in one.relays)
    return [(a, b) for a in path.relays for b in known if a.key != b.key and alike(a.name, b.name)]


def routes(manifest: Manifest) -> dict[bytes, Route]:
    return {
        table.uuid.bytes + device.number.to_bytes(4, "little"): Route(path, signer)
        for table in manifest.tables.values()
        for device in table.roster
        if device.paths and (path := device.paths[-1][1]) and (signer := device.signers[-1][1])
    }
