"""The owner's side of paths: fixing them in the manifest, and listing them for gateways."""

from collections.abc import Sequence

from pgbulla.errors import ProgrammingError
from pgbulla.manifest.endorsements import check_path
from pgbulla.manifest.paths import Path
from pgbulla.manifest.routes import Route
from pgbulla.manifest.state import Manifest
from pgbulla.owner.admin import amending
from pgbulla.read.session import Session
from pgbulla.server import changes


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


def routes(manifest: Manifest) -> dict[bytes, Route]:
    return {
        table.uuid.bytes + device.number.to_bytes(4, "little"): Route(path, signer)
        for table in manifest.tables.values()
        for device in table.roster
        if device.paths and (path := device.paths[-1][1]) and (signer := device.signers[-1][1])
    }
