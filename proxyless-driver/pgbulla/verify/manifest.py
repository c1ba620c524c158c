"""Checking the manifest's entries."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple
from uuid import UUID

from pgbulla.core.binding import lib
from pgbulla.core.crypto import is_signed, manifest_hash
from pgbulla.errors import (
    AlteredError,
    DataError,
    MissingError,
    NotSupportedError,
    RolledBackError,
    WrongKeyError,
)
from pgbulla.manifest.state import HEADER, VERSION, Manifest, Table

_MALFORMED = ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError


class ManifestPin(NamedTuple):
    database: str
    entries: int
    hash: bytes

    @classmethod
    def of(cls, manifest: Manifest) -> "ManifestPin":
        return cls(manifest.database, len(manifest.hashes), manifest.hashes[-1])


def extend(manifest: Manifest, entries: Sequence[bytes]) -> Manifest:
    """The manifest after further entries, each signed by its owner and chained to the last."""
    hashes, bodies = list(manifest.hashes), []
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
            raise NotSupportedError(f"the manifest is in format {version}: upgrade pgbulla")
        if number > serial:
            raise MissingError(f"entry {serial} of the manifest is not there")
        if number != serial or previous != (hashes[-1] if hashes else bytes(32)):
            raise AlteredError(f"entry {serial} of the manifest does not continue the chain")
        hashes.append(digest)
        bodies.append(body[HEADER.size :])
    if not entries:
        return manifest
    applied = _applied(manifest, bodies, hashes[len(manifest.hashes) :])
    return replace(applied, entries=(*manifest.entries, *entries))


def last_states(manifest: Manifest, entries: Sequence[bytes]) -> dict[UUID, Table]:
    """Each table after further entries, or as it was when one of them dropped it."""
    tables = {table.uuid: table for table in manifest.tables.values()}
    for entry in entries:
        manifest = extend(manifest, [entry])
        tables |= {table.uuid: table for table in manifest.tables.values()}
    return tables


def _applied(manifest: Manifest, bodies: Sequence[bytes], hashes: Sequence[bytes]) -> Manifest:
    """The owner signed these, so a fault in them is not the server's."""
    try:
        manifest = manifest.after([one for body in bodies for one in json.loads(body)], hashes)
        for table in manifest.tables.values():
            if table.layout.filter_size > lib.BULLA_MAX_PART:
                raise ValueError("a filter is too large")
    except _MALFORMED as error:
        raise DataError(f"the manifest is signed, but malformed: {error!r:.200}") from None
    return manifest


def check_pin(manifest: Manifest, pin: ManifestPin) -> None:
    if manifest.hashes and manifest.database != pin.database:
        raise AlteredError(
            "the manifest is that of another database than this keyring has seen at this address."
            " If its owner has replaced it, run: bulla init --start-over"
        )
    if len(manifest.hashes) < pin.entries:
        raise RolledBackError(
            f"the manifest has {len(manifest.hashes)} entries, but this keyring has seen"
            f" {pin.entries}. If the owner has restored or reset it, run: bulla init --start-over"
        )
    if manifest.hashes[pin.entries - 1] != pin.hash:
        raise RolledBackError(
            "the manifest has forked from the one that this keyring has seen. If the owner has"
            " restored the database, run: bulla init --start-over"
        )
