"""Paths: the relays that must endorse a device's seals, in order. See docs/guides/paths.md."""

import base64
import hashlib
import struct
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

MAX_HOPS = 255
PROOF = struct.Struct("<BBq48s")  # version, hops, time, signature
_SHAPES = str.maketrans("0i15.-", "olls__")


class Relay(NamedTuple):
    """`possession` proves that whoever named `key` holds its secret. It chose its own name."""

    name: str
    key: bytes
    possession: bytes

    @classmethod
    def from_json(cls, fields: Sequence[str]) -> Self:
        name, key, possession = fields
        return cls(name, bytes.fromhex(key), bytes.fromhex(possession))

    def as_json(self) -> list[str]:
        return [self.name, self.key.hex(), self.possession.hex()]

    @property
    def fingerprint(self) -> str:
        """80 bits of the key's hash."""
        digest = hashlib.sha256(b"bulla/1/relay fingerprint\0" + self.key).digest()
        return base64.b32encode(digest[:10]).decode().lower()

    def __str__(self) -> str:
        """In ASCII, so that no letter of another script passes for a Latin one."""
        return f"{self.name.encode('unicode_escape').decode()} [{self.fingerprint}]"


@dataclass(frozen=True)
class Path:
    """The last relay is the gateway that stores."""

    relays: tuple[Relay, ...]

    @classmethod
    def from_json(cls, relays: Sequence[Sequence[str]]) -> Self:
        return cls(tuple(map(Relay.from_json, relays)))

    def as_json(self) -> list[list[str]]:
        return [relay.as_json() for relay in self.relays]

    @cached_property
    def hash(self) -> bytes:
        return hashlib.sha256(b"bulla/1/path\0" + b"".join(r.key for r in self.relays)).digest()

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(relay.name for relay in self.relays)

    def __str__(self) -> str:
        return " > ".join(map(str, self.relays))


def bound_epochs(paths: Sequence[tuple[int, Path | None]], first: int, end: int) -> list[range]:
    """Those from `first` to before `end` that need a proof. `paths` are a device's."""
    return [
        range(max(start, first), min(stop, end))
        for (start, path), (stop, _) in pairwise([*paths, (end, None)])
        if path
    ]


def alike(one: str, other: str) -> bool:
    """Whether a reader could take one name for the other.

    Any letter outside ASCII is held to pass for any inside it, which needs no table of shapes.
    """
    first, second = _shape(one), _shape(other)
    return len(first) == len(second) and all(
        a == b or a.isascii() != b.isascii() for a, b in zip(first, second, strict=True)
    )


def _shape(name: str) -> str:
    letters = unicodedata.normalize("NFKD", name).casefold()
    bare = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return bare.translate(_SHAPES).replace("rn", "m").replace("vv", "w")
