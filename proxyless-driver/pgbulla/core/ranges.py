"""The few range keys that open a span of periods and nothing outside it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pgbulla.core.binding import check, ffi, lib
from pgbulla.core.history import Integers

_DEPTH: int = lib.BULLA_RANGE_DEPTH
_SIGN = 1 << 63
FIRST_PERIOD, LAST_PERIOD = -_SIGN, _SIGN - 1


class Range(NamedTuple):
    """A node of the tree of range keys: the 16^height periods from `first` on."""

    first: int
    height: int

    @property
    def last(self) -> int:
        return self.first + (1 << 4 * self.height) - 1

    def with_key(self, key: bytes, generation: int) -> tuple[bytes, int, int, int]:
        """As a bulla_range_key."""
        return key, self.first + _SIGN, generation, _DEPTH - self.height


def cover(first: int, last: int) -> Iterator[Range]:
    """The fewest ranges that make up exactly these periods, in order."""
    while first <= last:
        height = 0
        while not (first + _SIGN) % (size := 16 << 4 * height) and first + size - 1 <= last:
            height += 1
        yield (found := Range(first, height))
        first = found.last + 1


def keys_of(device_key: bytes, ranges: Sequence[Range]) -> bytes:
    """The key of each range, end to end."""
    root, found = ffi.new("bulla_range_key *"), ffi.new("bulla_range_key *")
    lib.bulla_range_root(root, device_key, 0)
    held, keys = ffi.new("bulla_keys *", [root, 1]), []
    for each in ranges:
        check(lib.bulla_range_find(found, held, 0, each.first, each.last))
        keys.append(ffi.buffer(found.key)[:])
    return b"".join(keys)


def narrowest(first: Integers, last: Integers) -> tuple[Integers, Integers]:
    """The ends of the narrowest range that holds each pair of periods, whose key a node needs."""
    differing = first ^ last
    bits = np.frexp(differing.astype(np.float64))[1].astype(np.int64)
    low = (1 << (bits + 3) // 4 * 4) - 1
    root = differing < 0
    return np.where(root, FIRST_PERIOD, first & ~low), np.where(root, LAST_PERIOD, first | low)
