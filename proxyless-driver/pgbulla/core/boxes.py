"""Argon2id, secret boxes and sealed boxes. Opening raises ValueError for a wrong key or box."""

from typing import Any

from pgbulla.core.binding import ffi, lib
from pgbulla.errors import OperationalError

SALT_SIZE: int = lib.BULLA_SALT_SIZE


def stretch(passphrase: bytes, salt: bytes, passes: int, memory: int) -> bytes:
    key = ffi.new("uint8_t[32]")
    if not lib.bulla_stretch(
        key, passphrase, len(passphrase), _sized(salt, SALT_SIZE), passes, memory
    ):
        raise OperationalError(f"the passphrase needs {memory >> 20} MiB of free memory")
    return bytes(key)


def close(plain: bytes, key: bytes) -> bytes:
    box = bytearray(len(plain) + lib.BULLA_BOX_OVERHEAD)
    lib.bulla_box_close(ffi.from_buffer(box), plain, len(plain), _sized(key))
    return bytes(box)


def open_box(box: bytes, key: bytes) -> bytes:
    return _open(lib.bulla_box_open, box, lib.BULLA_BOX_OVERHEAD, key)


def recipient(secret: bytes) -> bytes:
    public_key = ffi.new("uint8_t[32]")
    lib.bulla_recipient(public_key, _sized(secret))
    return bytes(public_key)


def seal(plain: bytes, public_key: bytes) -> bytes:
    box = bytearray(len(plain) + lib.BULLA_SEALED_OVERHEAD)
    if not lib.bulla_sealed_close(ffi.from_buffer(box), plain, len(plain), _sized(public_key)):
        raise ValueError("not a public key")
    return bytes(box)


def open_sealed(box: bytes, secret: bytes) -> bytes:
    return _open(lib.bulla_sealed_open, box, lib.BULLA_SEALED_OVERHEAD, secret)


def _open(function: Any, box: bytes, overhead: int, key: bytes) -> bytes:
    plain = bytearray(max(len(box) - overhead, 0))
    if len(box) < overhead or not function(ffi.from_buffer(plain), box, len(plain), _sized(key)):
        raise ValueError("the box does not open")
    return bytes(plain)


def _sized(data: bytes, size: int = 32) -> bytes:
    if len(data) != size:
        raise ValueError(f"not {size} bytes")
    return data
