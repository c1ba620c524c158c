"""What both ends of a link agree on: a device's name, its topics, and the longest frame."""

import re
from typing import Literal, TypeAlias
from uuid import UUID

MAX_FRAME = 4 << 20
Direction: TypeAlias = Literal["up", "down"]


def name(address: bytes) -> str:
    """An address is a table's UUID and a device's number. This is its level in a topic."""
    return f"{address[:16].hex()}-{int.from_bytes(address[16:], 'little')}"


def of_device(table: UUID, number: int) -> str:
    return name(table.bytes + number.to_bytes(4, "little"))


def is_name(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{32}-\d+", text))


def topic(name: str, direction: Direction) -> str:
    return f"bulla/{name}/{direction}"
