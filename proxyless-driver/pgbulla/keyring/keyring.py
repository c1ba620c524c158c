"""The owner's secret or a grantee's grants, the keys that derive from them, and the pins."""

import copy
import os
import struct
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Self, TypeAlias
from uuid import UUID

from pgbulla.core.crypto import RangeKeys, SigningKey, derive
from pgbulla.core.ids import device_of
from pgbulla.core.patches import PatchKeys, patch_keys
from pgbulla.errors import AlteredError, NotGrantedError, OperationalError
from pgbulla.keyring import files
from pgbulla.keyring.access import Access
from pgbulla.keyring.grants import Grant
from pgbulla.keyring.pins import Pins
from pgbulla.manifest.corrections import Correction
from pgbulla.manifest.state import Device, Manifest, Table

OWNER_FILE, GRANTEE_FILE = "owner.json", "grantee.json"
PINS_FILE = "pins.sqlite"
Location: TypeAlias = str | os.PathLike[str] | None


def keyring_directory(location: Location) -> Path:
    return Path(location or os.environ.get("BULLA_KEYS") or "~/.config/bulla").expanduser()


def key_file(directory: Path) -> Path | None:
    return next((p for n in (OWNER_FILE, GRANTEE_FILE) if (p := directory / n).exists()), None)


class Keyring:
    """`owner_key` is the owner's public key. A grantee has `grants` and an `identity`."""

    def __init__(self, location: Location = None, passphrase: str | None = None) -> None:
        self.directory = keyring_directory(location)
        if not (path := key_file(self.directory)):
            raise OperationalError(
                f"there is no keyring in {self.directory}: run bulla init, or set BULLA_KEYS"
            )
        self.path, self.is_owner = path, path.name == OWNER_FILE
        with files.parsing(f"{path} is damaged: restore it from a backup"):
            self.fields, self.passphrase = files.read(path, passphrase)
            self._root, self.owner_key, self.grants = parse_keys(self.fields, self.is_owner)
        if path.stat().st_mode & 0o077:
            raise OperationalError(f"others can open {path}: run chmod 600 on it")
        self._ranges: dict[tuple[UUID, int, int], RangeKeys] = {}
        self._access: dict[UUID, Access] = {}

    @classmethod
    def create(cls, location: Location = None) -> Self:
        """Opens the keyring, after making an owner's if there is none."""
        directory, master = keyring_directory(location), os.urandom(32)
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not key_file(directory):
            owner = SigningKey(derive(master, "owner")).public
            fields = {"master": master.hex(), "owner": owner.hex()}
            with suppress(FileExistsError):
                files.write(directory / OWNER_FILE, files.encode(fields, files.given_passphrase()))
        return cls(directory)

    def for_thread(self) -> Self:
        """The same keys, with a connection of its own to the pins."""
        other = copy.copy(self)
        vars(other).pop("pins", None)
        return other

    @cached_property
    def pins(self) -> Pins:
        return Pins(self.directory / PINS_FILE)

    @property
    def has_pins(self) -> bool:
        return (self.directory / PINS_FILE).exists()

    def close(self) -> None:
        if "pins" in vars(self):
            self.pins.close()

    def require_owner(self) -> None:
        if not self.is_owner:
            raise NotGrantedError(
                f"that is beyond the grant: the keyring {self.directory} can read and verify,"
                " and only the owner's can write, grant or change keys"
            )

    def require_keys(self) -> None:
        if not (self.is_owner or self.grants):
            raise NotGrantedError(
                f"the keyring {self.directory} has no grant yet: run bulla keys import"
            )

    def check_database(self, manifest: Manifest) -> None:
        """An owner may have several, and an address tells a new grantee nothing."""
        if not self.is_owner and all(g.database != manifest.database for g in self.grants):
            raise AlteredError("the manifest is that of another database than the grant is for")

    @property
    def _master(self) -> bytes:
        self.require_owner()
        return self._root

    @property
    def identity(self) -> bytes:
        return self.secret("identity") if self.is_owner else self._root

    @cached_property
    def owner(self) -> SigningKey:
        return SigningKey(self.secret("owner"))

    def secret(self, label: str, context: bytes = b"") -> bytes:
        """A key that no grant and no device's key leads to."""
        return derive(self._master, label, context)

    def access(self, table: Table) -> Access | None:
        """None for the owner, who opens everything."""
        if self.is_owner:
            return None
        if not (access := self._access.get(table.uuid)) or access.table is not table:
            shares = [s for grant in self.grants for s in grant.shares_of(table, self.identity)]
            access = self._access[table.uuid] = Access(table, shares)
        return access

    def has_terms(self, table: Table) -> bool:
        """Whether it has the key of every term. None goes with part of a table, or with a join."""
        access = self.access(table)
        return not access or (
            table.generation in access.table_keys and not any(term.group for term in table.terms)
        )

    def opens_all(self, table: Table, device: int) -> bool:
        return not (access := self.access(table)) or access.opens_all(device)

    def table_key(self, table: Table, generation: int) -> bytes:
        if (access := self.access(table)) and generation in access.table_keys:
            return access.table_keys[generation]
        salt = table.salts.get(generation, b"")
        return self.secret("table", table.uuid.bytes + struct.pack("<I", generation) + salt)

    def device_key(self, table: Table, device: int, generation: int) -> bytes:
        return derive(self.table_key(table, generation), "device", struct.pack("<I", device))

    def range_keys(self, table: Table, device: int) -> RangeKeys:
        if (keys := self._ranges.get(at := (table.uuid, table.generation, device))) is None:
            access = self.access(table)
            whole = access.table_keys if access else range(table.generation + 1)
            each = {generation: self.device_key(table, device, generation) for generation in whole}
            partial = [
                key
                for share in (access.shares if access else ())
                if share.devices and share.has(device)
                for key in share.range_keys(device)
            ]
            keys = self._ranges[at] = RangeKeys.whole(each, table.schema.epoch, partial)
        return keys

    def patch_keys(
        self, table: Table, correction: Correction, leaf: int, period: int
    ) -> PatchKeys | None:
        held = self.range_keys(table, device_of(leaf))
        return patch_keys(held, correction.generation, correction.salt, leaf, period)

    def signing_key(self, table: Table, device: int) -> SigningKey:
        """The key with which this host signs as a device. Boards have keys of their own."""
        return SigningKey(self.secret("host signing", table.uuid.bytes + struct.pack("<I", device)))

    def signs_as(self, table: Table, device: Device) -> bool:
        """Whether the device's next seal is a host's to make: it is no board, and not retired."""
        return device.signers[-1][1] == self.signing_key(table, device.number).public


def parse_keys(fields: files.Fields, is_owner: bool) -> tuple[bytes, bytes, list[Grant]]:
    """The master secret or the identity, the owner's public key, and the grants."""
    root = bytes.fromhex(fields["master" if is_owner else "identity"])
    owner = bytes.fromhex(fields["owner"])
    if len(root) != 32 or (is_owner and owner != SigningKey(derive(root, "owner")).public):
        raise ValueError
    return root, owner, [] if is_owner else [Grant.parse(grant) for grant in fields["grants"]]
