"""Deleting records that lie past a device's newest seal.

No answer includes them, but they fail the audit, and hold the place of the device's next records.
"""

from pgbulla.read.session import Session, Snapshot
from pgbulla.server import changes, unsealed
from pgbulla.server.connection import WRITING
from pgbulla.verify.history import History


def clear_unsealed(session: Session, table_name: str) -> int:
    """Returns how many the server says it deleted. It holds up only the devices that have some."""

    def suspects(snapshot: Snapshot) -> list[str]:
        table = snapshot.table(table_name)
        heads = snapshot.history(table, paths=False).heads
        return unsealed.devices_with(
            session.server, table, {h.device.number: h.rows for h in heads}
        )

    def locked(snapshot: Snapshot) -> History:
        table = snapshot.table(table_name)
        devices = [table.devices[name] for name in names if name in table.devices]
        return snapshot.history(table, devices, paths=False)

    if not (names := session.read(suspects)):
        return 0
    with session.snapshot(WRITING):
        changes.lock_devices(session.server, table_name, names)
        # A writer may have sealed more before the lock was had.
        history = session.latest(locked)
        return sum(
            unsealed.delete(session.server, history.table, head.device, head.rows)
            for head in history.heads
        )
