"""Checking the manifest's entries."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from pgbulla.core.crypto import is_signed, manifest_hash
from pgbulla.errors import AlteredError, MissingError, RolledBackError, WrongKeyError
from pgbulla.manifest import HEADER, VERSION, Manifest


class ManifestPin(NamedTuple):
    database: str
    entries: int
    hash: bytes

    @classmethod
    def of(cls, manifest: Manifest) -> "ManifestPin":
        return cls(manifest.database, len(manifest.hashes), manifest.hashes[-1])


def extend(manifest: Manifest, entries: Sequence[bytes]) -> Manifest:
    """The manifest after further entries, each signed by its owner and chained to the last."""
    hashes, changes = list(manifest.hashes), []
    for entry in entries:
        serial, body = len(hashes), entry[:-64]
        if len(body) < HEADER.size:
            raise AlteredError(f"entry {serial} of the manifest is cut short")
        version, owner, number, previous = HEADER.unpack_from(body)
        if not is_signed(entry[-64:], digest := manifest_hash(body), owner):
            raise AlteredError(f"entry {serial} of the manifest is not what was signed")
        if owner != manifest.owner:
            raise WrongKeyError("the manifest is another owner's: is this the right keyring?")
        if version != VERSION:
            raise AlteredError(f"the manifest is in format {version}: upgrade pgbulla")
        if number > serial:
            raise MissingError(f"entry {serial} of the manifest is not there")
        if number != serial or previous != (hashes[-1] if hashes else bytes(32)):
            raise AlteredError(f"entry {serial} of the manifest does not continue the chain")
        hashes.append(digest)
        changes += json.loads(body[HEADER.size :])
    return manifest.after(changes, hashes[len(manifest.hashes) :]) if entries else manifest


def check_pin(manifest: Manifest, pin: ManifestPin) -> None:
    if manifest.hashes and manifest.database != pin.database:
        raise AlteredError(
            "the manifest is that of another database than this keyring has seen at this address."
            " If you replaced the database yourself, run: bulla init --start-over"
        )
    if len(manifest.hashes) < pin.entries:
        raise RolledBackError(
            f"the manifest has {len(manifest.hashes)} entries, but this keyring has seen"
            f" {pin.entries}. If you reset the database yourself, run: bulla init --start-over"
        )
    if manifest.hashes[pin.entries - 1] != pin.hash:
        raise RolledBackError("the manifest has forked from the one that this keyring has seen")
