"""The owner's secret, the keys that derive from it, and the pins."""

import json
import os
import struct
import tempfile
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Self, TypeAlias
from uuid import UUID

from pgbulla.core.crypto import RangeKeys, SigningKey, derive
from pgbulla.errors import OperationalError
from pgbulla.keyring.pins import Pins
from pgbulla.manifest import Table

VERSION = 1
Location: TypeAlias = str | os.PathLike[str] | None


def keyring_directory(location: Location) -> Path:
    return Path(location or os.environ.get("BULLA_KEYS") or "~/.config/bulla").expanduser()


def write_new(path: Path, data: bytes) -> None:
    """Makes a file of mode 0600 appear whole, or raises FileExistsError."""
    with tempfile.NamedTemporaryFile(dir=path.parent) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
        os.link(file.name, path)
    directory = os.open(path.parent, os.O_RDONLY)
    os.fsync(directory)
    os.close(directory)


class Keyring:
    def __init__(self, location: Location = None) -> None:
        self.directory = keyring_directory(location)
        path = self.directory / "owner.json"
        try:
            stored = json.loads(path.read_bytes())
            version, self._master = stored["version"], bytes.fromhex(stored["master"])
        except FileNotFoundError:
            raise OperationalError(
                f"there is no keyring in {self.directory}: run bulla init, or set BULLA_KEYS"
            ) from None
        except (ValueError, KeyError, TypeError):
            version, self._master = VERSION, b""
        if version != VERSION:
            raise OperationalError(f"{path} is in format {version}: upgrade pgbulla")
        self.owner = SigningKey(derive(self._master.ljust(32), "owner"))
        if len(self._master) != 32 or stored.get("owner") != self.owner.public.hex():
            raise OperationalError(f"{path} is damaged: restore it from a backup")
        if path.stat().st_mode & 0o077:
            raise OperationalError(f"others can open {path}: run chmod 600 on it")
        self._ranges: dict[tuple[UUID, int, int], RangeKeys] = {}

    @classmethod
    def create(cls, location: Location = None) -> Self:
        """Opens the keyring, after making one if there is none."""
        directory, master = keyring_directory(location), os.urandom(32)
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        owner = SigningKey(derive(master, "owner")).public
        stored = {"version": VERSION, "master": master.hex(), "owner": owner.hex()}
        with suppress(FileExistsError):
            write_new(directory / "owner.json", json.dumps(stored, indent=2).encode() + b"\n")
        return cls(directory)

    @cached_property
    def pins(self) -> Pins:
        return Pins(self.directory / "pins.sqlite")

    def close(self) -> None:
        if "pins" in vars(self):
            self.pins.close()

    def table_key(self, table: Table, generation: int) -> bytes:
        return derive(self._master, "table", table.uuid.bytes + struct.pack("<I", generation))

    def join_key(self, group: str, generation: int) -> bytes:
        return derive(self._master, "join", struct.pack("<I", generation) + group.encode())

    def device_key(self, table: Table, device: int, generation: int) -> bytes:
        return derive(self.table_key(table, generation), "device", struct.pack("<I", device))

    def range_keys(self, table: Table, device: int) -> RangeKeys:
        if (keys := self._ranges.get(at := (table.uuid, table.generation, device))) is None:
            each = [self.device_key(table, device, g) for g in range(table.generation + 1)]
            keys = self._ranges[at] = RangeKeys.whole(each, table.schema.epoch)
        return keys

    def signing_key(self, table: Table, device: int) -> SigningKey:
        """The key with which this host signs as a device. Boards have keys of their own."""
        context = table.uuid.bytes + struct.pack("<I", device)
        return SigningKey(derive(self._master, "host signing", context))
