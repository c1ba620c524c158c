"""A finished answer, as Python rows or as Arrow."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import psycopg
import pyarrow as pa
from psycopg.rows import tuple_row

from pgbulla.model.types import MAX_PRECISION, TYPES, Family, Type, with_oid

# The literals that Arrow has a type for. The others come as their text.
_LITERALS = {"time": pa.time64("us"), "interval": pa.duration("us")}


class Result:
    """Holds psycopg's cursor. A direct scan has Arrow instead, and `evaluate` makes the cursor."""

    def __init__(
        self,
        cursor: psycopg.Cursor[Any],
        direct: pa.Table | None = None,
        evaluate: Callable[[], psycopg.Cursor[Any]] | None = None,
    ) -> None:
        self._cursor, self._direct, self._evaluate = cursor, direct, evaluate
        self.description = cursor.description
        self.rowcount = cursor.rowcount if direct is None else direct.num_rows

    @property
    def cursor(self) -> psycopg.Cursor[Any]:
        if self._direct is not None and self._evaluate:
            self._cursor, self._direct = self._evaluate(), None
        return self._cursor

    def arrow(self) -> pa.Table:
        """The rows not fetched yet."""
        columns = self.description or []
        names = [column.name for column in columns]
        if (direct := self._direct) is not None:
            self._direct = None
            arrays = [a.cast(pa.uuid()) if a.type == pa.binary(16) else a for a in direct.columns]
            return pa.table(arrays, names=names)
        cursor, factory = self._cursor, self._cursor.row_factory
        first, cursor.row_factory = cursor.rownumber or 0, tuple_row
        rows, cursor.row_factory = cursor.fetchall(), factory
        values = zip(*rows, strict=True) if rows else [()] * len(columns)
        arrays = [self._array(at, some, first) for at, some in enumerate(values)]
        return pa.table(arrays, names=names)

    def _array(self, at: int, values: Sequence[Any], first: int) -> pa.Array:
        assert self.description and self._cursor.pgresult
        column = self.description[at]
        known = self._cursor.adapters.types.get(column.type_code)
        stored = known and with_oid(known.oid)
        family = TYPES[stored].family if stored else None
        is_list = known and known.array_oid == column.type_code
        arrow = _LITERALS.get(known.name) if known else None
        if stored and family is not Family.DECIMAL:
            arrow = pa.uuid() if family is Family.UUID else Type(stored).arrow
        # An array may have several dimensions, and a number more digits than Arrow's have.
        with suppress(pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):
            if arrow is not None:
                return pa.array(values, _lists_of(arrow, values) if is_list else arrow)
            if family is Family.DECIMAL and not is_list:
                return _numbers(values, column)
            if stored:
                return pa.array(values)
        result = self._cursor.pgresult
        texts = [result.get_value(first + row, at) for row in range(len(values))]
        return pa.array(texts, pa.string())


def _lists_of(element: pa.DataType, arrays: Sequence[Any]) -> pa.DataType:
    """With as many dimensions as the first array that has any."""
    first = next((array[0] for array in arrays if array), None)
    return pa.list_(_lists_of(element, [first]) if isinstance(first, list) else element)


def _numbers(values: Sequence[Any], column: psycopg.Column) -> pa.Array:
    if any(value is not None and not value.is_finite() for value in values):
        return pa.array([v if v is None else float(v) for v in values], pa.float64())
    if column.precision and 0 <= (column.scale or 0) <= column.precision <= MAX_PRECISION:
        return pa.array(values, pa.decimal128(column.precision, column.scale or 0))
    array = pa.array(values)
    return array.cast(pa.decimal128(1)) if array.type == pa.null() else array
