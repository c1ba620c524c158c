"""Sets of a column's values, as ranges of keys.

A key is a value's sortable bytes after a zero byte, or NULL, which follows them all.
"""

from bisect import bisect_right
from dataclasses import dataclass
from typing import TypeAlias

Key: TypeAlias = bytes
LEAST, NULL, END = b"\0", b"\1", b"\1\0"


def key_of(sortable: bytes | None) -> Key:
    return NULL if sortable is None else LEAST + sortable


def sortable_of(key: Key) -> bytes | None:
    return None if key == NULL else key[1:]


def after(key: Key) -> Key:
    """The least key above this one."""
    return key + b"\0"


def time_key(time: int) -> Key:
    return key_of((time + (1 << 63)).to_bytes(8))


def time_from(key: Key) -> int:
    """The first time, or other number of 8 bytes, whose key is not below this one."""
    if key >= NULL:
        return 1 << 63
    return int.from_bytes(key[1:9].ljust(8, b"\0")) - (1 << 63) + (len(key) > 9)


@dataclass(frozen=True)
class Ranges:
    """Rising edges: the set runs from each at an even position up to but without the next."""

    edges: tuple[Key, ...] = ()

    @staticmethod
    def between(first: Key, end: Key) -> "Ranges":
        return Ranges((first, end) if first < end else ())

    @staticmethod
    def union(*sets: "Ranges") -> "Ranges":
        edges: list[Key] = []
        for first, end in sorted(pair for each in sets for pair in each.pairs):
            if edges and first <= edges[-1]:
                edges[-1] = max(edges[-1], end)
            else:
                edges += first, end
        return Ranges(tuple(edges))

    @property
    def pairs(self) -> list[tuple[Key, Key]]:
        return list(zip(self.edges[::2], self.edges[1::2], strict=True))

    @property
    def points(self) -> list[Key] | None:
        """The keys, if there are finitely many."""
        if any(end != first.ljust(len(end), b"\0") for first, end in self.pairs):
            return None
        return [end[:size] for first, end in self.pairs for size in range(len(first), len(end))]

    def __contains__(self, key: Key) -> bool:
        return bisect_right(self.edges, key) % 2 == 1

    def __invert__(self) -> "Ranges":
        return Ranges(tuple(sorted({*self.edges} ^ {LEAST, END})))

    def __and__(self, other: "Ranges") -> "Ranges":
        return ~Ranges.union(~self, ~other)


VALUES = Ranges((LEAST, NULL))
NULLS = Ranges((NULL, END))
