"""The columns that a blob names, and Python values as a record holds them."""

import json
import operator
import struct
from datetime import UTC, date, datetime, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from numbers import Real
from typing import Any, NamedTuple, Self
from uuid import UUID

from pgbulla.core.binding import lib
from pgbulla.errors import DataError, IntegrityError
from pgbulla.model.schema import (
    DAY,
    MAX_PRECISION,
    MAX_TIME,
    MIN_TIME,
    TIME_TYPES,
    Column,
    Schema,
    Type,
)

_WIDE = Context(2 * MAX_PRECISION, ROUND_HALF_UP)
_ORIGIN = datetime(1970, 1, 1)


class Names(NamedTuple):
    time: Column
    payload: tuple[Column, ...]

    @classmethod
    def of(cls, schema: Schema) -> Self:
        return cls(schema.time, schema.payload)

    @classmethod
    def parse(cls, data: bytes) -> Self:
        time, *payload = (Column(i, n, Type.parse(t), r) for i, n, t, r in json.loads(data))
        return cls(time, tuple(payload))

    def __bytes__(self) -> bytes:
        columns = [(c.id, c.name, str(c.type), c.not_null) for c in (self.time, *self.payload)]
        return json.dumps(columns, separators=(",", ":")).encode()


def slot(type: Type) -> tuple[int, int]:
    """The kind and the size of a bulla_column."""
    if type.size is None:
        return lib.BULLA_VARIABLE, 4
    return lib.BULLA_EXACT if type.exact else lib.BULLA_FIXED, type.size


def bounds(type: Type) -> tuple[int, int] | None:
    """The least and greatest stored integer, where the slot could hold more."""
    if type.name == "numeric":
        return 1 - 10**type.precision, 10**type.precision - 1
    if type.name in TIME_TYPES:
        return MIN_TIME, MAX_TIME
    return {"boolean": (0, 1), "date": (MIN_TIME // DAY, MAX_TIME // DAY)}.get(type.name)


def encode(column: Column, value: object) -> bytes | None:
    if value is None:
        if column.not_null:
            raise IntegrityError(f'column "{column.name}" cannot be NULL')
        return None
    try:
        return _encode(column.type, value)
    except (ArithmeticError, TypeError, ValueError):
        problem = f'column "{column.name}" is {column.type}, and cannot hold {value!r:.60}'
        raise DataError(problem) from None


def _encode(type: Type, value: Any) -> bytes:
    match type.name, value:
        case "text", str() if "\0" not in value:
            return value.encode()
        case "bytea", bytes() | bytearray() | memoryview():
            return bytes(value)
        case "uuid", UUID() | str():
            return UUID(str(value)).bytes
        case "real" | "double precision", Real() | Decimal():
            return struct.pack("<f" if type.name == "real" else "<d", value)
    number, limits = _integer(type, value), bounds(type)
    if limits and not limits[0] <= number <= limits[1]:
        raise OverflowError
    return number.to_bytes(slot(type)[1], "little", signed=True)


def _integer(type: Type, value: Any) -> int:
    match type.name, value:
        case "numeric", _:
            return int(Decimal(str(value)).scaleb(type.scale, _WIDE).quantize(1, context=_WIDE))
        case ("smallint" | "integer" | "bigint", _) | ("boolean", bool()):
            return operator.index(value)
        case "timestamptz", datetime():
            aware = value if value.tzinfo else value.astimezone()
            return (aware - _ORIGIN.replace(tzinfo=UTC)) // timedelta(microseconds=1)
        case "timestamp", datetime():
            return (value - _ORIGIN) // timedelta(microseconds=1)
        case "date", date():
            return (value - _ORIGIN.date()).days
    raise TypeError
