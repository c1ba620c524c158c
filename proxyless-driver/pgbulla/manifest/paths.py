"""Paths: the relays that must endorse a device's seals, in order. See docs/paths.md."""

import hashlib
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

MAX_HOPS = 255
PROOF = struct.Struct("<BBq48s")  # version, hops, time, signature


class Relay(NamedTuple):
    """`possession` proves that whoever named `key` holds its secret."""

    name: str
    key: bytes
    possession: bytes

    @classmethod
    def from_json(cls, fields: Sequence[str]) -> Self:
        name, key, possession = fields
        return cls(name, bytes.fromhex(key), bytes.fromhex(possession))

    def as_json(self) -> list[str]:
        return [self.name, self.key.hex(), self.possession.hex()]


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
        return " > ".join(self.names)
