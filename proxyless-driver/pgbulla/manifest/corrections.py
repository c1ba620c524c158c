"""Corrections: what the manifest holds of the owner's UPDATEs and DELETEs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from pgbulla.errors import ProgrammingError

OPTION = "corrections"
MAX_PATCHES = 100_000
_SPELLINGS = {"on": True, "true": True, "off": False, "false": False, "": False}


def is_on(option: str) -> bool:
    if option.lower() not in _SPELLINGS:
        raise ProgrammingError(f"{OPTION} must be 'on' or 'off'")
    return _SPELLINGS[option.lower()]


@dataclass(frozen=True, eq=False)
class Correction:
    """A table's are numbered from 1. `index` is the hash of the list of its `patches`.

    `generation` and `salt` go into their keys. `reason` is a box that any of those keys opens.
    """

    number: int
    at: int
    updated: int
    deleted: int
    devices: frozenset[int]
    generation: int
    salt: bytes
    reason: bytes
    patches: int
    index: bytes

    @classmethod
    def parse(cls, number: int, generation: int, change: Mapping[str, Any]) -> Self:
        salt, reason, index = (bytes.fromhex(change[name]) for name in ("salt", "reason", "index"))
        at, updated, deleted, patches = (
            int(change[name]) for name in ("at", "updated", "deleted", "patches")
        )
        if len(salt) != 16 or len(index) != 32 or not 0 < patches <= MAX_PATCHES:
            raise ValueError("a correction is misshapen")
        devices = frozenset(device for device, *_ in change["devices"])
        return cls(number, at, updated, deleted, devices, generation, salt, reason, patches, index)
