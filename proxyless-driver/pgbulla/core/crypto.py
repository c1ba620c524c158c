"""Key derivation and signatures."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from pgbulla.core.binding import check, ffi, lib
from pgbulla.model.schema import DAY

_YEAR_2100 = 47_482 * DAY


def derive(parent: bytes, label: str, context: bytes = b"") -> bytes:
    key = ffi.new("uint8_t[32]")
    lib.bulla_derive(key, parent, label.encode(), context, len(context))
    return bytes(key)


def manifest_hash(body: bytes) -> bytes:
    digest = ffi.new("uint8_t[32]")
    lib.bulla_hash(digest, lib.BULLA_HASH_MANIFEST, body, len(body))
    return bytes(digest)


def is_signed(signature: bytes, digest: bytes, public_key: bytes) -> bool:
    sizes = len(signature), len(digest), len(public_key)
    return sizes == (64, 32, 32) and bool(lib.bulla_signed(signature, digest, public_key))


class SigningKey:
    def __init__(self, seed: bytes) -> None:
        self.secret = ffi.new("uint8_t[64]")
        lib.bulla_signing_key(self.secret, seed)
        self.public = bytes(self.secret)[32:]

    def sign(self, digest: bytes) -> bytes:
        signature = ffi.new("uint8_t[64]")
        lib.bulla_sign(signature, digest, self.secret)
        return bytes(signature)


class RangeKeys:
    """The range keys held for one device. `c` is a bulla_keys that lives as long as this."""

    def __init__(self, ranges: Sequence[Any]) -> None:
        self._ranges = ffi.new("bulla_range_key[]", list(ranges))
        self.c = ffi.new("bulla_keys *", [self._ranges, len(ranges)])
        self.address = int(ffi.cast("uintptr_t", self._ranges))
        self.count = len(ranges)

    @classmethod
    def whole(
        cls, device_keys: Mapping[int, bytes], epoch_length: int, more: Sequence[Any] = ()
    ) -> Self:
        """All of time, from the device's key of each generation, and `more` range keys."""
        ranges = ffi.new("bulla_range_key[]", 2 * len(device_keys))
        for at, (generation, device_key) in enumerate(device_keys.items()):
            # A key of the usual years comes first, to save most steps down from the root.
            usual, root = ranges + 2 * at, ranges + 2 * at + 1
            lib.bulla_range_root(root, device_key, generation)
            held = ffi.new("bulla_keys *", [root, 1])
            check(lib.bulla_range_find(usual, held, generation, 0, _YEAR_2100 // epoch_length))
        return cls([*ranges, *more])
