"""Encrypting and opening objects. See docs/spec/objects.md.

A view is for whoever may read all of its tables, if only in part. Such a grantee has no table key,
and may hold the tables through several grants. So a view's key is made of one piece for each table,
and each grant gets the pieces of the tables that it opens.
"""

import json
import os
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from pgbulla.core import boxes
from pgbulla.core.binding import lib
from pgbulla.core.crypto import derive
from pgbulla.errors import NotGrantedError, WrongKeyError
from pgbulla.keyring.grants import Grant
from pgbulla.keyring.keyring import Keyring
from pgbulla.manifest.objects import Reference

_SALT, _ID = 16, 16
_VIEW = struct.Struct(f"<{_SALT}sII")  # salt, pieces, grants
_NO_PIECE = bytes(32)
_LEAST = 256


class Envelope(NamedTuple):
    """A view's object. `pieces` has a sealed box for each grant, by its id."""

    salt: bytes
    tables: int
    pieces: dict[str, bytes]
    box: bytes

    @classmethod
    def parse(cls, body: bytes) -> "Envelope":
        salt, count, grants = _VIEW.unpack_from(body)
        size = _ID + 32 * count + lib.BULLA_SEALED_OVERHEAD
        starts = range(_VIEW.size, end := _VIEW.size + grants * size, size)
        pieces = {body[at : at + _ID].hex(): body[at + _ID : at + size] for at in starts}
        return cls(salt, count, pieces, body[end:])


def close_view(keyring: Keyring, fields: dict[str, Any], grants: Sequence[Grant]) -> bytes:
    """Each grant gets a box of the same size, so the server cannot tell which of them open it."""
    salt, tables = os.urandom(_SALT), fields["tables"]
    pieces = _pieces(keyring, salt, max(len(tables), 1))
    sealed = [
        bytes.fromhex(grant.id)
        + boxes.seal(pieces_for(keyring, salt, tables, grant), grant.recipient)
        for grant in grants
    ]
    box = boxes.close(_padded(fields), _view_key(pieces))
    return b"".join([_VIEW.pack(salt, len(pieces), len(sealed)), *sealed, box])


def view_key(keyring: Keyring, name: str, envelope: Envelope) -> bytes:
    if keyring.is_owner:
        pieces = _pieces(keyring, envelope.salt, envelope.tables)
    else:
        held = [_held(keyring, grant, envelope) for grant in keyring.grants]
        pieces = [
            max((each[32 * at : 32 * at + 32] for each in held if each), default=_NO_PIECE)
            for at in range(envelope.tables)
        ]
    if _NO_PIECE in pieces:
        raise NotGrantedError(
            f'view "{name}" is beyond the grant: it reads a table that is not granted, or was made'
            " after the grant was revoked"
        )
    return _view_key(pieces)


def pieces_for(keyring: Keyring, salt: bytes, tables: Sequence[str], grant: Grant) -> bytes:
    """Zeros stand for those that it may not have. Any table will do for a view that reads none."""
    granted = {str(share.table) for share in grant.shares}
    allowed = [table in granted for table in tables] or [bool(granted)]
    pieces = _pieces(keyring, salt, len(allowed))
    return b"".join(piece if may else _NO_PIECE for piece, may in zip(pieces, allowed, strict=True))


def close_reference(keyring: Keyring, table: Reference, fields: dict[str, Any]) -> bytes:
    salt = os.urandom(_SALT)
    key = object_key(reference_key(keyring, table, table.generation), salt)
    return salt + boxes.close(_padded(fields), key)


def split_object(body: bytes) -> tuple[bytes, bytes]:
    """The salt and the box of a reference table's."""
    return body[:_SALT], body[_SALT:]


def object_key(reference_key: bytes, salt: bytes) -> bytes:
    return derive(reference_key, "object", salt)


def open_object(name: str, box: bytes, key: bytes) -> Any:
    try:
        return json.loads(boxes.open_box(box, key))
    except ValueError:
        raise WrongKeyError("the key does not open its object", name) from None


def reference_key(keyring: Keyring, table: Reference, generation: int) -> bytes:
    if keyring.is_owner:
        salt = table.salts.get(generation, b"")
        return keyring.secret("reference", table.uuid.bytes + struct.pack("<I", generation) + salt)
    shares = [s for grant in keyring.grants for s in grant.shares_of(table, keyring.identity)]
    if key := next((share.keys[generation] for share in shares if generation in share.keys), None):
        return key
    why = ": it has changed since the grant was revoked" if shares else ""
    raise NotGrantedError(f'table "{table.name}" is beyond the grant{why}')


def _pieces(keyring: Keyring, salt: bytes, count: int) -> list[bytes]:
    return [keyring.secret("view", salt + struct.pack("<I", at)) for at in range(count)]


def _view_key(pieces: Sequence[bytes]) -> bytes:
    return derive(pieces[0], "view key", b"".join(pieces[1:]))


def _held(keyring: Keyring, grant: Grant, envelope: Envelope) -> bytes:
    """From the object if the grant is older than the view, and else from the grant's file."""
    if box := envelope.pieces.get(grant.id):
        return boxes.open_sealed(box, grant.secret or keyring.identity)
    return grant.views.get(envelope.salt.hex(), b"")


def _padded(fields: dict[str, Any]) -> bytes:
    """To a multiple of 256 bytes that has at most four significant bits."""
    plain = json.dumps(fields, separators=(",", ":"), ensure_ascii=False).encode()
    step = max(1 << max(len(plain).bit_length() - 4, 0), _LEAST)
    return plain.ljust(-(-len(plain) // step) * step)
