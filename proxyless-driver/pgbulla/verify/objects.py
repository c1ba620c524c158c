"""Checking the objects that the manifest points to."""

import hashlib
from collections.abc import Mapping

from pgbulla.errors import AlteredError, MissingError
from pgbulla.manifest.objects import Pointer


def object_hash(body: bytes) -> bytes:
    return hashlib.sha256(b"bulla/1/object\0" + body).digest()


def check_object(name: str, what: str, pointer: Pointer, offered: Mapping[bytes, bytes]) -> bytes:
    """The object that a checked manifest points to. An older version has another hash."""
    if (body := offered.get(pointer.hash)) is None:
        raise MissingError(f"the object with its {what} is not there", name)
    if object_hash(body) != pointer.hash:
        raise AlteredError(f"the object with its {what} is not what was signed", name)
    return body
