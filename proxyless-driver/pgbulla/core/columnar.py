"""Sealing one device's rows as columnar epochs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from pgbulla.core.binding import check, ffi, lib
from pgbulla.core.codec import borrowed_codec
from pgbulla.core.layout import Arrays
from pgbulla.core.writer import Writer


class ColumnarWriter(Writer):
    """For a packed table. `packs` has one for each of `bundles`.

    An epoch is encoded all at once, so rows wait here until it is known where it ends.
    """

    def __init__(self, *arguments: Any, **seal_fields: Any) -> None:
        super().__init__(*arguments, **seal_fields)
        self.packs: list[bytes] = []
        self._waiting: list[pa.RecordBatch] = []
        self._count = self._left_over = 0

    @property
    def next_seq(self) -> int:
        return super().next_seq + self._count

    @property
    def unsealed(self) -> int:
        return self._count

    def write(self, batch: pa.RecordBatch, extras: Sequence[pa.Array] = ()) -> memoryview:
        """The server gets no rows but the packs."""
        schema = self._layout.schema
        arrays = [batch[schema.time.name], *schema.slots_of(batch)]
        self._waiting.append(pa.record_batch(arrays, names=[""] * len(arrays)))
        self._count += batch.num_rows
        # Going through the rows of a long epoch after each small batch would take quadratic time.
        if self._count > 2 * self._left_over:
            self._seal_waiting(to_the_end=False)
        return memoryview(b"")

    def seal(self) -> None:
        if self._count:
            self._seal_waiting(to_the_end=True)
        else:
            super().seal()
            self.packs.append(b"")

    def _seal_waiting(self, to_the_end: bool) -> None:
        batch = self._waiting[0] if len(self._waiting) == 1 else pa.concat_batches(self._waiting)
        times, columns = Arrays(batch.columns[:1]), Arrays(batch.columns[1:])
        rows = ffi.new("bulla_rows *", {"columns": columns.c, "count": batch.num_rows})
        rows.times = ffi.cast("int64_t *", times.c[0].data) + times.c[0].offset
        count, room, pack = ffi.new("size_t *"), ffi.new("size_t *"), ffi.new("bulla_buffer *")
        while rows.next < rows.count:
            check(lib.bulla_columnar_measure(count, room, self._layout.c, rows))
            if rows.next + count[0] == rows.count and not to_the_end:
                break
            if room[0] > pack.capacity:
                pack.bytes = _memory = ffi.from_buffer(np.empty(room[0], np.uint8))
                pack.capacity = room[0]
            with borrowed_codec() as codec:
                check(lib.bulla_columnar_write(self._c, pack, codec, rows, count[0]))
            super().seal()
            self.packs.append(ffi.buffer(pack.bytes, pack.size)[:])
        self._count = self._left_over = rows.count - rows.next
        self._waiting = [batch.slice(rows.next)] if self._count else []
