"""The devices that were enrolled after a backup, which its restore has lost.

A device's data keys, its grants and its name on a link all follow from its number, and a lost
device's board still has them. So each gets its old number back before a new device gets any.
"""

import os
from collections.abc import Mapping

from pgbulla.core.crypto import SigningKey
from pgbulla.keyring.keyring import Keyring
from pgbulla.manifest.state import Device, Manifest, Table
from pgbulla.verify.manifest import last_states


def lost_devices(keyring: Keyring, manifest: Manifest, table: Table) -> list[Device]:
    """As far as this keyring saw them, in the order of their numbers."""
    archive = keyring.pins.archive
    lost: dict[int, Device] = {}
    for hash in archive.undone(manifest.database):
        if hash not in manifest.known:
            was = last_states(Manifest(manifest.owner), archive.entries(hash)).get(table.uuid)
            lost |= {d.number: d for d in (was.roster[len(table.roster) :] if was else ())}
    # A keyring that never saw them may have enrolled some again, under other numbers.
    named = {d.name: d for _, d in sorted(lost.items()) if d.name not in table.devices}
    return list(named.values())


def with_lost(
    keyring: Keyring, manifest: Manifest, table: Table, new: Mapping[str, bytes | None]
) -> dict[str, bytes | None]:
    """The devices to enrol, in order, so that `new` can be. None stands for this host's key.

    A lost board that is not asked for gets a key that nobody has, until it is replaced. Its own
    key may have been stolen and revoked since the backup.
    """
    lost = lost_devices(keyring, manifest, table)
    if new.keys() <= {device.name for device in lost}:
        while lost and lost[-1].name not in new:
            lost.pop()
    places = {
        device.name: None if keyring.signs_as(table, device) else SigningKey(os.urandom(32)).public
        for device in lost
    }
    return places | dict(new)
