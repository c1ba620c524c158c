"""Reading a scan's conditions as sets of values, which terms and summaries can test."""

import math
from collections.abc import Callable, Collection, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple, NoReturn
from uuid import UUID

import numpy as np
import pyarrow as pa
from psycopg.postgres import types

from pgbulla.model.schema import DAY, Column
from pgbulla.model.terms import sortable
from pgbulla.model.terms.filters import ALWAYS, Filter, Within, join
from pgbulla.model.terms.ranges import LEAST, NULL, NULLS, VALUES, Key, Ranges, after, key_of
from pgbulla.model.types import Family, Type, for_each_family
from pgbulla.query.plan.source import Source
from pgbulla.query.plan.tree import DATE, FLOATS, INSTANT, NUMBERS, TEXT, TIMES, Expression
from pgbulla.query.plan.values import UNKNOWN

_REAL = types["float4"].oid


class Reading(NamedTuple):
    """`filter` passes every row that the condition does. If `exact`, it passes no other."""

    filter: Filter = ALWAYS
    exact: bool = False


class FilterReader:
    """It keeps the tests that `serves` accepts. `byte_orders` are the collations that act as C."""

    def __init__(
        self, source: Source, byte_orders: Collection[int], serves: Callable[[Within], bool]
    ) -> None:
        self.source, self._byte_orders, self._serves = source, byte_orders, serves

    def read(self, condition: Expression) -> Reading:
        if condition.kind in ("and", "or"):
            readings = [self.read(part) for part in condition.args]
            filter = join(condition.kind == "and", [reading.filter for reading in readings])
            return Reading(filter, all(reading.exact for reading in readings))
        test = self._test(condition)
        return Reading(test, True) if test and self._serves(test) else Reading()

    def in_order(self, column: Column, collation: int) -> bool:
        """Whether the column's sortable bytes are in its order under this collation."""
        return not column.type.utf8 or collation in self._byte_orders

    def operand(self, expression: Expression) -> Column | None:
        """A column, perhaps in a cast that keeps its order."""
        cast = expression.bare
        if cast.kind == "call" and cast.name in ("numeric", "float8") and len(cast.args) == 1:
            column = self.source.column(cast.args[0])
            return column if column and column.type.exact else None
        return self.source.column(expression)

    def _test(self, test: Expression) -> Within | None:
        negated = test.kind == "not"
        column = self.source.column(test.args[0] if negated else test)
        if column and column.type.family is Family.BOOLEAN:
            return Within(column, Ranges(_edges(column.type, 0, not negated)))
        if test.kind in ("null", "not null") and (column := self.source.column(test.args[0])):
            return Within(column, NULLS if test.kind == "null" else VALUES)
        for side, sign, constant in test.sides():
            if constant.parameters or not (column := self.operand(side)) or column.type.literal:
                continue
            if sign in ("=", "<>") or self.in_order(column, test.collation):
                values = self._values(column.type, sign, constant, test.kind)
                return Within(column, values) if values else None
        return None

    def _values(self, type: Type, sign: str, constant: Expression, kind: str) -> Ranges | None:
        info, own = types.get(constant.type), TEXT if type.utf8 else type.oid
        given, value = info.oid if info else 0, self.source.values.of(constant)
        family = FLOATS if own in FLOATS else NUMBERS if own in NUMBERS else {own}
        if value is UNKNOWN or given not in (TIMES if own in TIMES else family):
            return None
        sets = []
        for each in value if isinstance(value, list) else [value]:
            if each is not None and own in TIMES and (each := self._time(own, given, each)) is None:
                return None
            sets.append(Ranges() if each is None else _compare(sign, *_edges(type, given, each)))
        if kind == "all":
            return ~Ranges.union(*(~values for values in sets))
        return Ranges.union(*sets)

    def _time(self, own: int, given: int, value: int) -> int | None:
        """In microseconds by the column's clock, unless a change of offset makes that unclear."""
        time, zone = value * DAY if given == DATE else value, self.source.values.session_zone
        if (own == INSTANT) == (given == INSTANT):
            return time
        low, high = zone.offsets_near(time) if zone else (0, 1)
        return None if low != high else time - low if own == INSTANT else time + low


def _compare(sign: str, first: Key, end: Key) -> Ranges:
    """The values that compare so with a constant, given the range of those equal to it."""
    if sign == "<>":
        return VALUES & ~Ranges.between(first, end)
    start = {"=": first, ">=": first, ">": end}.get(sign, LEAST)
    return Ranges.between(start, {"=": end, "<=": end, "<": first}.get(sign, NULL))


def _edges(type: Type, given: int, constant: Any) -> tuple[Key, Key]:
    """Where the column's values stop being below a constant, and where they start being above."""
    return _EDGES[type.family](type, given, constant)


def _around(value: bytes) -> tuple[Key, Key]:
    return key_of(value), after(key_of(value))


def _float_edges(type: Type, given: int, constant: Any) -> tuple[Key, Key]:
    return _around(sortable.encode(pa.array([_float(given, constant)]), type)[0].as_py())


def _float(given: int, text: str) -> float:
    return float(np.float32(text)) if given == _REAL else float(text)


def _integer_edges(type: Type, given: int, constant: Any) -> tuple[Key, Key]:
    width, number = type.sortable_width, Decimal(constant)
    half = 1 << 8 * width - 1
    unit = Fraction(type.tick or 1, 10**type.scale)
    if not number.is_finite():
        least = last = -half - 1 if number.is_infinite() and number < 0 else half
    elif given in FLOATS:
        # The comparison rounds the column's value to a double, so several may equal the constant.
        limit = _float(given, constant)
        least = _first(-half, half, lambda n: float(n * unit) >= limit)
        last = _first(-half, half, lambda n: float(n * unit) > limit) - 1
    else:
        least, last = math.ceil(Fraction(number) / unit), math.floor(Fraction(number) / unit)

    def key(n: int, past: bool) -> Key:
        if not -half <= n < half:
            return LEAST if n < 0 else NULL
        return key_of((n + half).to_bytes(width)) + b"\0" * past

    return key(least, False), key(last, True)


def _no_edges(type: Type, given: int, constant: Any) -> NoReturn:
    raise NotImplementedError(f"only PostgreSQL can compare values of {type}")


_EDGES: Mapping[Family, Callable[[Type, int, Any], tuple[Key, Key]]] = for_each_family(
    {
        Family.TEXT: lambda _type, _given, text: _around(text.encode()),
        Family.BYTES: lambda _type, _given, text: _around(bytes.fromhex(text[2:])),
        Family.UUID: lambda _type, _given, text: _around(UUID(text).bytes),
        Family.INTEGER: _integer_edges,
        Family.DECIMAL: _integer_edges,
        Family.FLOAT: _float_edges,
        Family.BOOLEAN: lambda _type, _given, true: _around(b"\x81" if true else b"\x80"),
        Family.DATE: _integer_edges,
        Family.INSTANT: _integer_edges,
        Family.LOCAL_TIME: _integer_edges,
        Family.LITERAL: _no_edges,
    }
)


def _first(low: int, high: int, reached: Callable[[int], bool]) -> int:
    """bisect, for ranges longer than a machine word can count."""
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if reached(middle) else (middle + 1, high)
    return low
