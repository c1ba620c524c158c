"""Reading a scan's conditions as sets of values, which terms can test."""

import math
from collections.abc import Callable, Mapping
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias
from uuid import UUID

import numpy as np
import pyarrow as pa

from pgbulla.model.schema import DAY, SECOND, Column, Type
from pgbulla.model.terms import sortable
from pgbulla.model.terms.filters import ALWAYS, Filter, Within, join
from pgbulla.model.terms.ranges import LEAST, NULL, NULLS, VALUES, Key, Ranges, after, key_of
from pgbulla.model.terms.requests import token_term
from pgbulla.query.plan.expression import Catalog, Expression
from pgbulla.query.plan.scans import Scan
from pgbulla.query.plan.statement import Statement

# Gives the one row of a query on the private PostgreSQL, or None if it cannot be computed.
Evaluate: TypeAlias = Callable[[str], tuple[Any, ...] | None]

_MIRROR = {"<": ">", "<=": ">=", "=": "=", "<>": "<>", ">=": "<=", ">": "<"}
_BYTE_ORDERS = ("C", "POSIX", "C.UTF-8", "C.utf8", "ucs_basic")
_EXACT = ("smallint", "integer", "bigint", "numeric")
_NAIVE = ("date", "timestamp without time zone")
_COMPARABLE = {
    **dict.fromkeys(_EXACT, (*_EXACT, *sortable.FLOATS)),
    **dict.fromkeys(sortable.FLOATS, sortable.FLOATS),
    **dict.fromkeys(("date", "timestamp"), _NAIVE),
    "timestamptz": (*_NAIVE, "timestamp with time zone"),
    "text": ("text", "character varying"),
}
_AS_TEXT = {
    **dict.fromkeys(("date", "timestamp"), "extract(epoch FROM v)::text"),
    "timestamptz": "extract(epoch FROM v::timestamptz)::text",
    "bytea": "encode(v, 'hex')",
}
_FROM_TEXT: dict[str, Callable[[str], bytes]] = {
    "text": str.encode,
    "bytea": bytes.fromhex,
    "uuid": lambda text: UUID(text).bytes,
    "boolean": lambda text: b"\x81" if text == "true" else b"\x80",
}


class Reading(NamedTuple):
    """`filter` passes every row that the condition does. If `exact`, it passes no other."""

    filter: Filter = ALWAYS
    exact: bool = False


class FilterReader:
    def __init__(
        self,
        scan: Scan,
        statement: Statement,
        catalog: Catalog,
        locale: Mapping[str, str],
        evaluate: Evaluate,
    ) -> None:
        self.scan, self.catalog, self.evaluate = scan, catalog, evaluate
        # EXPLAIN shows that a column has a COLLATE clause, as a cast, but not which one it has.
        named = {b.value for a, b in pairwise(statement.tokens) if a.means("collate")}
        self._foreign, self._collates = bool(named.difference(_BYTE_ORDERS)), bool(named)
        self._bytewise = locale.get("lc-collate") in _BYTE_ORDERS and "icu-locale" not in locale

    def read(self, condition: Expression) -> Reading:
        for word in ("or", "and"):
            if len(parts := condition.split(word)) > 1:
                readings = [self.read(part) for part in parts]
                filter = join(word == "and", [reading.filter for reading in readings])
                return Reading(filter, all(reading.exact for reading in readings))
        test = self._test(condition)
        return Reading(test, True) if test and self._serves(test) else Reading()

    def ordered_column(self, expression: Expression) -> Column | None:
        """The column, if the expression sorts as that column's order term does."""
        named = expression.find("collate")
        column, cast = self._operand(expression.part(0, named[0]) if named else expression)
        if not column or cast not in ("", "text"):
            return None
        usable = token_term(self.scan.table.terms, column, ordered=True)
        return column if usable and self._in_order(column, bool(named or cast)) else None

    def _serves(self, test: Within) -> bool:
        table, values = self.scan.table, test.values
        if test.column not in table.schema.payload:
            return True
        listed = values.points is not None or (~values).points is not None
        return bool(token_term(table.terms, test.column, ordered=not listed))

    def _in_order(self, column: Column, explicit: bool) -> bool:
        bytewise = self._bytewise or (explicit and self._collates)
        return column.type.name != "text" or (bytewise and not self._foreign)

    def _operand(self, expression: Expression) -> tuple[Column | None, str]:
        """A column, and the cast around it if that keeps its order."""
        if not expression.token(1).means("::"):
            return self.scan.column(expression), ""
        column, cast = self.scan.column(expression.part(0, 1)), expression.part(2).text
        if column and column.type.exact and cast in ("numeric", "double precision"):
            return column, cast
        return (column, cast) if column and column.type.name == cast == "text" else (None, "")

    def _test(self, test: Expression) -> Within | None:
        negated = test.token(0).means("not")
        if (column := self.scan.column(test.part(negated))) and column.type.name == "boolean":
            return Within(column, Ranges(_edges(column.type, "", "false" if negated else "true")))
        if (at := test.find("is")) and (column := self.scan.column(test.part(0, at[0]))):
            values = {"NULL": NULLS, "NOT NULL": VALUES}.get(test.part(at[0] + 1).text)
            return Within(column, values) if values else None
        if len(at := test.find(*_MIRROR)) != 1:
            return None
        left, right, sign = test.part(0, at[0]), test.part(at[0] + 1), test.token(at[0]).value
        if left.is_constant(self.catalog) and not right.token(0).means("any", "all"):
            left, right, sign = right, left, _MIRROR[sign]
        column, cast = self._operand(left)
        if not column or not right.is_constant(self.catalog):
            return None
        explicit = bool(cast or right.find("collate"))
        if sign not in ("=", "<>") and not self._in_order(column, explicit):
            return None
        values = self._values(column.type, sign, right)
        return Within(column, values) if values else None

    def _values(self, type: Type, sign: str, constant: Expression) -> Ranges | None:
        many = constant.token(0).means("any", "all")
        array = constant.part(1).text if many else f"ARRAY[{constant.text}]"
        found = self.evaluate(
            f"SELECT pg_typeof(a[1])::text, a IS NULL, ARRAY(SELECT"
            f" {_AS_TEXT.get(type.name, 'v::text')} FROM unnest(a) v)"
            f" FROM (SELECT {array}) given(a)"
        )
        if not found or found[0] not in _COMPARABLE.get(type.name, (type.name,)):
            return None
        given, null, texts = found
        sets = [
            Ranges() if text is None else _compare(sign, *_edges(type, given, text))
            for text in ([None] if null else texts)
        ]
        if constant.token(0).means("all"):
            return ~Ranges.union(*(~values for values in sets))
        return Ranges.union(*sets)


def _compare(sign: str, first: Key, end: Key) -> Ranges:
    """The values that compare so with a constant, given the range of those equal to it."""
    if sign == "<>":
        return VALUES & ~Ranges.between(first, end)
    start = {"=": first, ">=": first, ">": end}.get(sign, LEAST)
    return Ranges.between(start, {"=": end, "<=": end, "<": first}.get(sign, NULL))


def _edges(type: Type, given: str, text: str) -> tuple[Key, Key]:
    """Where the column's values stop being below a constant, and where they start being above."""
    if type.name in _FROM_TEXT:
        value = _FROM_TEXT[type.name](text)
    elif type.name in sortable.FLOATS:
        value = sortable.encode(pa.array([_float(given, text)]), type)[0].as_py()
    else:
        return _integer_edges(type, given, text)
    return key_of(value), after(key_of(value))


def _float(given: str, text: str) -> float:
    return float(np.float32(text)) if given == "real" else float(text)


def _integer_edges(type: Type, given: str, text: str) -> tuple[Key, Key]:
    width, number = sortable.width(type), Decimal(text)
    half = 1 << 8 * width - 1
    unit = Fraction(DAY if type.name == "date" else 1, 10**type.scale if type.exact else SECOND)
    if not number.is_finite():
        least = last = -half - 1 if number.is_infinite() and number < 0 else half
    elif given in sortable.FLOATS:
        # The comparison rounds the column's value to a double, so several may equal the constant.
        limit = _float(given, text)
        least = _first(-half, half, lambda n: float(n * unit) >= limit)
        last = _first(-half, half, lambda n: float(n * unit) > limit) - 1
    else:
        least, last = math.ceil(Fraction(number) / unit), math.floor(Fraction(number) / unit)

    def key(n: int, past: bool) -> Key:
        if not -half <= n < half:
            return LEAST if n < 0 else NULL
        return key_of((n + half).to_bytes(width)) + b"\0" * past

    return key(least, False), key(last, True)


def _first(low: int, high: int, reached: Callable[[int], bool]) -> int:
    """bisect, for ranges longer than a machine word can count."""
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if reached(middle) else (middle + 1, high)
    return low
