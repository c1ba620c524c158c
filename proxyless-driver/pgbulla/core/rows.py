"""Records as Arrow columns: building them, adding them up, and handing them to PostgreSQL."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pgbulla.core.binding import ffi, lib
from pgbulla.core.history import Integers, Mask
from pgbulla.core.layout import Arrays, Layout
from pgbulla.model.schema import DAY, Column
from pgbulla.model.types import Type

COPY_HEADER = b"PGCOPY\n\xff\r\n\0" + bytes(8)
COPY_TRAILER = b"\xff\xff"
_DAYS_TO_2000 = 10_957


@dataclass(frozen=True)
class Rows:
    """Records as columns. `devices` are roster numbers; `values` are the columns asked for."""

    devices: Integers
    seqs: Integers
    times: Integers
    values: dict[Column, pa.Array]

    def __len__(self) -> int:
        return len(self.seqs)

    def take(self, at: Integers) -> "Rows":
        values = {column: array.take(at) for column, array in self.values.items()}
        return Rows(self.devices[at], self.seqs[at], self.times[at], values)

    def where(self, mask: Mask) -> "Rows":
        return self if mask.all() else self.take(np.flatnonzero(mask))

    def slice(self, start: int, stop: int, columns: Collection[Column]) -> "Rows":
        """Without a copy."""
        values = {column: self.values[column].slice(start, stop - start) for column in columns}
        return Rows(self.devices[start:stop], self.seqs[start:stop], self.times[start:stop], values)

    @property
    def size(self) -> int:
        """About how many bytes it keeps in memory."""
        arrays = self.values.values()
        return 3 * self.seqs.nbytes + sum(array.get_total_buffer_size() for array in arrays)

    @staticmethod
    def join(parts: Sequence["Rows"]) -> "Rows":
        if len(parts := [part for part in parts if len(part)] or parts[:1]) == 1:
            return parts[0]
        return Rows(
            np.concatenate([part.devices for part in parts]),
            np.concatenate([part.seqs for part in parts]),
            np.concatenate([part.times for part in parts]),
            {c: pa.concat_arrays([part.values[c] for part in parts]) for c in parts[0].values},
        )


class _Builder:
    def __init__(self, out: Any, type: Type, rows: int, room: int) -> None:
        self._column_type = type
        self._type = pa.uint8() if type.arrow == pa.bool_() else type.arrow
        self._validity = np.zeros(rows // 8 + 1, np.uint8)
        out.validity = ffi.from_buffer(self._validity)
        self._offsets = None
        if type.variable:
            self._offsets = np.zeros(rows + 1, np.int32)
            out.offsets = ffi.from_buffer("int32_t[]", self._offsets)
            self._data = np.empty(room + 1, np.uint8)
        else:
            out.stride = self._type.byte_width
            self._data = np.zeros(rows * out.stride + 1, np.uint8)
        out.data = ffi.from_buffer(self._data)

    def finish(self, rows: int) -> pa.Array:
        parts: list[Any] = [self._validity, self._data]
        if self._offsets is not None:
            parts[1:] = self._offsets, self._data[: self._offsets[rows]].copy()
        array = pa.Array.from_buffers(self._type, rows, [pa.py_buffer(part) for part in parts])
        if not self._is_plainly_valid(parts[-1], rows):
            array.validate(full=True)
        return array.cast(pa.bool_()) if self._type != self._column_type.arrow else array

    def _is_plainly_valid(self, data: NDArray[np.uint8], rows: int) -> bool:
        """Arrow takes longer to check text and decimals than the core does to open them."""
        type = self._column_type
        if type.variable:
            return bool(data.max(initial=0) < 128)
        if pa.types.is_decimal(self._type) and type.bounds and type.size != 16:
            # The upper half of each is its sign.
            halves, (least, greatest) = data[: 16 * rows].view(np.int64), type.bounds
            return bool(least <= halves.min(initial=0) and halves.max(initial=0) <= greatest)
        return False


class RowsBuilder:
    """`c` is a bulla_table with room for `most` rows, and `room` bytes in each variable column."""

    def __init__(self, layout: Layout, columns: Collection[Column], most: int, room: int) -> None:
        # Apart, so that an answer that keeps the times does not keep the other two.
        self.devices, self._seqs, self._times = (np.empty(most, np.int64) for _ in range(3))
        self._arrays = ffi.new("bulla_array[]", len(layout.slots))
        self._builders = {
            column: _Builder(out, column.type, most, room)
            for column, out in zip(layout.schema.payload, self._arrays, strict=True)
            if column in columns
        }
        self._scratch = np.empty(lib.BULLA_MAX_PAYLOAD, np.uint8)
        integers = [ffi.from_buffer("int64_t[]", array) for array in (self._seqs, self._times)]
        self.c = ffi.new("bulla_table *", [*integers, self._arrays, ffi.from_buffer(self._scratch)])

    def finish(self) -> Rows:
        count = self.c.count
        values = {column: builder.finish(count) for column, builder in self._builders.items()}
        return Rows(self.devices[:count], self._seqs[:count], self._times[:count], values)


def fold_summaries(
    totals: NDArray[np.uint8], groups: Integers, layout: Layout, summaries: NDArray[np.uint8]
) -> None:
    at = ffi.from_buffer("int64_t[]", groups)
    lib.bulla_fold_summaries(
        ffi.from_buffer(totals), at, layout.c, ffi.from_buffer(summaries), len(summaries)
    )


def fold_rows(totals: NDArray[np.uint8], groups: Integers, layout: Layout, rows: Rows) -> None:
    arrays = Arrays([rows.values.get(column) for column in layout.schema.payload])
    at = ffi.from_buffer("int64_t[]", groups)
    lib.bulla_fold_rows(ffi.from_buffer(totals), at, layout.c, arrays.c, len(rows))


def binary_copy(batch: pa.RecordBatch) -> memoryview:
    """The rows in PostgreSQL's binary COPY format, without its header and trailer."""
    arrays = Arrays(batch.columns)
    columns = ffi.new("bulla_copy_column[]", batch.num_columns)
    for out, array, type in zip(columns, arrays.c, batch.schema.types, strict=True):
        out.array = array
        if pa.types.is_decimal(type):
            out.kind, out.scale = lib.BULLA_COPY_NUMERIC, type.scale
        elif pa.types.is_primitive(type):
            out.kind = lib.BULLA_COPY_NUMBER
            if pa.types.is_temporal(type):
                out.origin = _DAYS_TO_2000 * (DAY if pa.types.is_timestamp(type) else 1)
    row_size = 2 + lib.BULLA_COPY_FIELD * batch.num_columns
    data = np.empty(batch.num_rows * row_size + arrays.bytes, np.uint8)
    size = lib.bulla_copy_rows(ffi.from_buffer(data), columns, batch.num_columns, batch.num_rows)
    return data[:size].data
