"""A table's columns as the core sees them, and Arrow arrays as the core reads them."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from pgbulla.core.binding import ffi, lib
from pgbulla.core.values import slot
from pgbulla.model.schema import Column, Schema

_EMPTY = ffi.new("uint8_t[1]")


class Layout:
    """With `floats`, summaries add up the columns of floats, and the attribute names those.

    One that was widened is only counted, since part of its sum would be in another type.
    """

    def __init__(
        self,
        schema: Schema,
        key: Column,
        filter_size: int,
        filter_height: int,
        signing: int = 0,
        floats: bool = False,
    ) -> None:
        self.schema = schema
        self.slots = [
            slot(column.type, floats and not column.narrower) for column in schema.payload
        ]
        kinds = zip(schema.payload, self.slots, strict=True)
        self.floats = {column for column, (kind, _) in kinds if kind == lib.BULLA_FLOAT}
        self._columns = ffi.new("bulla_column[]", self.slots)
        self.c = ffi.new("bulla_layout *")
        self.c.columns, self.c.count = self._columns, len(self.slots)
        self.c.epoch_length, self.c.signing = schema.epoch, signing
        if key in schema.payload:
            self.c.key_column = schema.payload.index(key)
            self.c.filter_size, self.c.filter_height = filter_size, filter_height
        self.filter_size: int = self.c.filter_size
        self._starts = [
            lib.bulla_summary_size(self._columns, i) for i in range(len(self.slots) + 1)
        ]
        self.summary_size: int = self._starts[-1]
        fixed = (len(self.slots) + 7) // 8 + sum(size for _, size in self.slots)
        self.varies = varies = any(kind == lib.BULLA_VARIABLE for kind, _ in self.slots)
        self.largest_payload: int = lib.BULLA_MAX_PAYLOAD if varies else fixed + lib.BULLA_TAG_SIZE

    def largest_epochs(self, epochs: int, rows: int) -> int:
        """The most bytes that so many epochs have: seals, packs, and a hash a record as proof."""
        payloads = min(rows * self.largest_payload, epochs * lib.BULLA_MAX_EPOCH_BYTES)
        headers = rows * (lib.BULLA_PACK_HEADER + lib.BULLA_HASH_SIZE)
        return int(epochs * lib.BULLA_SEAL_SIZE + headers + payloads)

    def summary_part(self, column: Column) -> slice:
        index = self.schema.payload.index(column)
        return slice(self._starts[index], self._starts[index + 1])

    def summary_field(self, column: Column, name: str) -> slice:
        """Where a summary has a column's "count", or its "sum", "squares", "min" or "max"."""
        index = self.schema.payload.index(column)
        width, at = max(self.slots[index][1], 4), self._starts[index]
        sum_size, squares = (12, 20) if column in self.floats else (width + 8, 2 * width + 8)
        sizes = {"count": 8, "sum": sum_size, "squares": squares, "min": width, "max": width}
        at += sum(list(sizes.values())[: list(sizes).index(name)])
        return slice(at, at + sizes[name])

    def key_bytes(self, value: pa.Scalar) -> bytes:
        """What the filters hash for a value of the key column."""
        arrays = Arrays([pa.array([value], value.type)])
        found = lib.bulla_array_value(arrays.c, self._columns[self.c.key_column], 0)
        return bytes(ffi.buffer(found.bytes, found.size))


class Arrays:
    """`c` is a bulla_array for each Arrow array, valid as long as this lives. None has no data."""

    def __init__(self, arrays: Sequence[pa.Array | None]) -> None:
        self._kept = [a.cast(pa.uint8()) if isinstance(a, pa.BooleanArray) else a for a in arrays]
        self.c = ffi.new("bulla_array[]", len(arrays))
        self.bytes = 0
        for out, array in zip(self.c, self._kept, strict=True):
            if array is None:
                continue
            validity, *offsets, data = array.buffers()
            out.offset, out.data = array.offset, _pointer(data) if data else _EMPTY
            if array.null_count:
                out.validity = _pointer(validity)
            if offsets:
                out.offsets = ffi.cast("int32_t *", offsets[0].address)
                self.bytes += out.offsets[out.offset + len(array)] - out.offsets[out.offset]
            else:
                out.stride = array.type.byte_width
                self.bytes += out.stride * len(array)


def _pointer(buffer: pa.Buffer) -> Any:
    return ffi.cast("uint8_t *", buffer.address)
