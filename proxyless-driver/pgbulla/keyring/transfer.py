"""Keys entering and leaving a keyring: grants, backups and changes of passphrase."""

import fcntl
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from pgbulla.core import boxes
from pgbulla.errors import OperationalError
from pgbulla.keyring import files
from pgbulla.keyring.files import Fields, binary, compact, text
from pgbulla.keyring.grants import Grant, checked, signed
from pgbulla.keyring.keyring import (
    GRANTEE_FILE,
    OWNER_FILE,
    Keyring,
    Location,
    key_file,
    keyring_directory,
    parse_keys,
)
from pgbulla.keyring.pins import Pins
from pgbulla.verify.pins import Seen


def grant_file(keyring: Keyring, grant: Grant, pins: Seen, sealed: bool) -> bytes:
    fields = signed("grant", grant.fields() | {"pins": pins.fields()}, keyring.owner)
    if sealed:
        box = boxes.seal(compact(fields), grant.recipient)
        fields = {"kind": "sealed grant", "to": grant.recipient.hex(), "box": text(box)}
    return files.encode(fields)


def identity(location: Location) -> bytes:
    """The public key that grants for this keyring are sealed to. Starts a keyring if need be."""
    with _changing(location) as directory:
        if key_file(directory):
            return boxes.recipient(_grantee(directory).identity)
        fields = _new_grantee()
        files.write(directory / GRANTEE_FILE, files.encode(fields, files.given_passphrase()))
        return boxes.recipient(bytes.fromhex(fields["identity"]))


def import_grant(
    location: Location, path: Path, expected_owner: bytes | None = None
) -> tuple[Grant, bytes]:
    """Adds a grant to an empty keyring, or to its owner's other grants. Returns the owner too."""
    with files.parsing(damaged := f"{path} is damaged, or is not a grant"):
        given, _ = files.read(path)
        if given["kind"] == "backup":
            raise OperationalError(f"{path} is a backup: use bulla keys restore")
    with _changing(location) as directory:
        fields, passphrase = _new_grantee(), files.given_passphrase()
        if key_file(directory):
            keyring = _grantee(directory)
            fields, passphrase = keyring.fields, keyring.passphrase
        with files.parsing(damaged):
            if given["kind"] == "sealed grant":
                given = _unseal(given, bytes.fromhex(fields["identity"]), path)
            owner, body = checked("grant", given)
            grant, pins = Grant.parse(body), Seen.parse(body["pins"])
        if expected_owner not in (None, owner):
            raise OperationalError(f"{path} is signed by {owner.hex()}, not by the owner expected")
        if fields["owner"] not in ("", owner.hex()):
            raise OperationalError(
                f"{directory} holds another owner's grants: give this one a keyring of its own"
            )
        others = [each for each in fields["grants"] if each["id"] != grant.id]
        fields = fields | {"owner": owner.hex(), "grants": [*others, grant.fields()]}
        _store(directory / GRANTEE_FILE, fields, pins, passphrase)
    return grant, owner


def backup(keyring: Keyring, path: Path, passphrase: str | None) -> None:
    contents = {"keyring": keyring.fields, "pins": keyring.pins.seen().fields()}
    fields = {"kind": "backup", **contents, "checksum": _checksum(contents)}
    files.check_new(path)
    files.export(path, files.encode(fields, passphrase))


def restore(location: Location, path: Path) -> Path:
    """Fills an empty keyring, which takes the backup's passphrase. Returns its directory."""
    with files.parsing(f"{path} is damaged, or is not a backup"):
        given, passphrase = files.read(path)
        if given["kind"] in ("grant", "sealed grant"):
            raise OperationalError(f"{path} is a grant: use bulla keys import")
        fields = given["keyring"]
        if given["checksum"] != _checksum({"keyring": fields, "pins": given["pins"]}):
            raise ValueError
        parse_keys(fields, is_owner := "master" in fields)
        pins = Seen.parse(given["pins"])
    with _changing(location) as directory:
        if key_file(directory):
            raise OperationalError(
                f"{directory} has keys, which are never overwritten: restore into an empty keyring"
            )
        name = OWNER_FILE if is_owner else GRANTEE_FILE
        _store(directory / name, fields, pins, passphrase or files.given_passphrase(), False)
    return directory


def set_passphrase(keyring: Keyring, passphrase: str | None) -> None:
    with _changing(keyring.directory) as directory:
        # Read again under the lock, so that a grant imported meanwhile is kept.
        current = Keyring(directory, keyring.passphrase)
        files.write(current.path, files.encode(current.fields, passphrase), replace=True)


@contextmanager
def _changing(location: Location) -> Iterator[Path]:
    directory = keyring_directory(location)
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    handle = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX)
        yield directory
    finally:
        os.close(handle)


def _store(
    path: Path, fields: Fields, seen: Seen, passphrase: str | None, replace: bool = True
) -> None:
    """The pins go first: keys without them would accept a database that was rolled back."""
    with closing(Pins(path.with_name("pins.sqlite"))) as pins:
        pins.merge(seen)
    files.write(path, files.encode(fields, passphrase), replace=replace)


def _new_grantee() -> Fields:
    return {"identity": os.urandom(32).hex(), "owner": "", "grants": []}


def _grantee(directory: Path) -> Keyring:
    if (directory / OWNER_FILE).exists():
        raise OperationalError(
            f"{directory} is an owner's keyring: name an empty one with --keys or BULLA_KEYS"
        )
    return Keyring(directory)


def _unseal(given: Fields, secret: bytes, path: Path) -> Fields:
    if given["to"] != boxes.recipient(secret).hex():
        raise OperationalError(
            f"{path} is sealed to another keyring, whose bulla keys identity is {given['to']}"
        )
    return dict(json.loads(boxes.open_sealed(binary(given["box"]), secret)))


def _checksum(contents: Fields) -> str:
    return hashlib.sha256(compact(contents)).hexdigest()
