"""The columns that a blob names, and Python values as a record holds them."""

import json
import operator
import struct
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from numbers import Real
from typing import Any, NamedTuple, Self
from uuid import UUID

from pgbulla.core.binding import lib
from pgbulla.errors import DataError, IntegrityError
from pgbulla.model.literals import as_json, as_literal
from pgbulla.model.schema import Column, Schema
from pgbulla.model.types import MAX_PRECISION, Family, Type, for_each_family

_WIDE = Context(2 * MAX_PRECISION, ROUND_HALF_UP)
_ORIGIN = datetime(1970, 1, 1)
_UTC_ORIGIN = _ORIGIN.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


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


def slot(type: Type, floats: bool = False) -> tuple[int, int]:
    """The kind and the size of a bulla_column. `floats` says whether summaries add those up."""
    if floats and type.size and type.family is Family.FLOAT:
        return lib.BULLA_FLOAT, type.size
    if type.size is None:
        return lib.BULLA_VARIABLE, 4
    return lib.BULLA_EXACT if type.exact else lib.BULLA_FIXED, type.size


def encode(column: Column, value: object) -> bytes | None:
    if value is None:
        if column.not_null:
            raise IntegrityError(f'column "{column.name}" cannot be NULL')
        return None
    try:
        return _ENCODERS[column.type.family](column.type, value)
    except (ArithmeticError, TypeError, ValueError):
        problem = f'column "{column.name}" is {column.type}, and cannot hold {value!r:.60}'
        raise DataError(problem) from None


def _checked(value: Any, *classes: type) -> Any:
    if not isinstance(value, classes):
        raise TypeError
    return value


def _text(type: Type, value: Any) -> bytes:
    if not isinstance(value, str) or "\0" in value:
        raise ValueError
    if type.longest and not type.array and len(value) > type.longest:
        raise ValueError
    return value.encode()


def _literal(type: Type, value: Any) -> bytes:
    """A string is taken for the value's text. A device has no PostgreSQL to check it with."""
    if not isinstance(value, str):
        value = as_json(value) if type.json else as_literal(value)
    elif type.json:
        as_json(json.loads(value))  # Raises for text that is not JSON, NaN included.
    return _text(type, value)


def _float(type: Type, value: Any) -> bytes:
    return struct.pack("<f" if type.size == 4 else "<d", _checked(value, float, Real, Decimal))


def _integer(type: Type, value: Any) -> bytes:
    number, limits = operator.index(value), type.bounds
    if limits and not limits[0] <= number <= limits[1]:
        raise OverflowError
    return number.to_bytes(type.size or 0, "little", signed=True)


def _decimal(type: Type, value: Any) -> bytes:
    units = Decimal(str(value)).scaleb(type.scale, _WIDE).quantize(1, context=_WIDE)
    return _integer(type, int(units))


def _date(type: Type, value: Any) -> bytes:
    return _integer(type, (_checked(value, date) - _ORIGIN.date()).days)


def _instant(type: Type, value: Any) -> bytes:
    aware = value if _checked(value, datetime).tzinfo else value.astimezone()
    return _integer(type, type.rounded((aware - _UTC_ORIGIN) // _MICROSECOND))


def _local_time(type: Type, value: Any) -> bytes:
    return _integer(type, type.rounded((_checked(value, datetime) - _ORIGIN) // _MICROSECOND))


_ENCODERS: Mapping[Family, Callable[[Type, Any], bytes]] = for_each_family(
    {
        Family.TEXT: _text,
        Family.BYTES: lambda _, value: bytes(_checked(value, bytes, bytearray, memoryview)),
        Family.UUID: lambda _, value: UUID(str(_checked(value, UUID, str))).bytes,
        Family.INTEGER: _integer,
        Family.DECIMAL: _decimal,
        Family.FLOAT: _float,
        Family.BOOLEAN: lambda type, value: _integer(type, _checked(value, bool)),
        Family.DATE: _date,
        Family.INSTANT: _instant,
        Family.LOCAL_TIME: _local_time,
        Family.LITERAL: _literal,
    }
)
