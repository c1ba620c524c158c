"""Arrow arrays as the wrapper reads them. wrapper/columns.c is the other end."""

import struct
from collections.abc import Sequence
from itertools import chain

import numpy as np
import pyarrow as pa
from psycopg.abc import Buffer

from pgbulla.postgres.channel import Parts, sized, words

_BATCH, _COLUMN = struct.Struct("3q"), struct.Struct("4q")
# A column with no NULL and no offsets, up to the size of its data.
_PLAIN = struct.Struct("7q")
_AS_TEXT = -1
# A batch's first word says whether it is a run's last, or else that it has several runs whole.
_RUNS = 2
_NOTHING = bytes(8)
END: Parts = [_BATCH.pack(True, 0, 0)]


class EncodedColumn:
    """`index` is its place in a row. Strings are read as text of the type, if `parsed`."""

    def __init__(self, index: int, oid: int, array: pa.Array, parsed: bool = False) -> None:
        scale = _AS_TEXT if parsed else 0
        self._validity = _view(array.buffers()[0]) if array.null_count else None
        self._first = array.offset
        if pa.types.is_decimal(array.type):
            scale, array = _numbers(array)
        elif pa.types.is_boolean(array.type):
            array = array.cast(pa.uint8())
        _, *offsets, data = array.buffers()
        self._data, self._start, self._head = _view(data), array.offset, (index, oid, scale)
        self._offsets = _view(offsets[0]).cast("i") if offsets else None
        self._width = 0 if offsets else array.type.byte_width

    def between(self, start: int, stop: int) -> list[Buffer]:
        if not (self._validity or self._offsets):
            size, at = (stop - start) * self._width, (start + self._start) * self._width
            return [
                _PLAIN.pack(*self._head, 0, 0, 0, size),
                self._data[at : at + size],
                bytes(-size % 8),
            ]
        bit = self._first + start
        parts: list[Buffer] = [_COLUMN.pack(*self._head, bit % 8)]
        if self._validity:
            parts += sized(self._validity[bit // 8 : (bit + stop - start + 7) // 8])
        else:
            parts.append(_NOTHING)
        start, stop = start + self._start, stop + self._start
        if self._offsets:
            parts += sized(self._offsets[start : stop + 1].cast("B"))
            parts += sized(self._data[self._offsets[start] : self._offsets[stop]])
        else:
            parts += _NOTHING, *sized(self._data[start * self._width : stop * self._width])
        return parts


class Batch:
    """Any range of its rows is cheap to send."""

    def __init__(self, count: int, columns: Sequence[EncodedColumn]) -> None:
        self.count, self._columns = count, columns

    def beside(self, column: EncodedColumn) -> "Batch":
        return Batch(self.count, [*self._columns, column])

    def whole(self) -> Parts:
        return self.between(0, self.count)

    def between(self, start: int, stop: int, last: bool = False) -> Parts:
        """`last` spares the wrapper from asking for more."""
        parts: list[Buffer] = [_BATCH.pack(last, stop - start, len(self._columns))]
        for column in self._columns:
            parts += column.between(start, stop)
        return parts

    def for_runs(self, ranges: Sequence[tuple[int, int]]) -> Parts:
        """The rows of each of the first runs that the wrapper has foretold, this one first."""
        _, *columns = self.whole()
        head = _BATCH.pack(_RUNS, self.count, len(self._columns))
        return [head, *columns, words([len(ranges), *chain.from_iterable(ranges)])]


def _view(buffer: pa.Buffer | None) -> memoryview:
    return memoryview(buffer or b"").cast("B")


def _numbers(array: pa.Array) -> tuple[int, pa.Array]:
    """Units of the last digit if all fit in 64 bits, and else text."""
    halves = np.frombuffer(array.buffers()[1], np.int64, 2 * len(array), 16 * array.offset)
    if (halves[::2] >> 63 == halves[1::2]).all():
        return array.type.scale, pa.array(halves[::2])
    return _AS_TEXT, array.cast(pa.string())
