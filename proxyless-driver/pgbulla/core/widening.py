"""Reading a column that has had narrower types as one column: see model/widening.py."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pgbulla.core.binding import ffi, lib
from pgbulla.core.layout import Layout
from pgbulla.core.rows import Rows, RowsBuilder
from pgbulla.model.schema import Column
from pgbulla.model.widening import widened

# The power of its values that each field of a summary is in.
_POWERS = {"sum": 1, "squares": 2, "min": 1, "max": 1}


class JoiningBuilder(RowsBuilder):
    """Reads each slot that the columns have had, and gives their values in today's types."""

    def __init__(self, layout: Layout, columns: Collection[Column], most: int, room: int) -> None:
        self._wanted = [column for column in layout.schema.payload if column in columns]
        super().__init__(layout, {v for c in self._wanted for v in c.versions}, most, room)

    def finish(self) -> Rows:
        rows = super().finish()
        return replace(rows, values={c: _joined(c, rows.values) for c in self._wanted})


def _joined(column: Column, slots: Mapping[Column, pa.Array]) -> pa.Array:
    if not column.narrower:
        return slots[column]
    return pc.coalesce(slots[column], widened(_joined(column.narrower, slots), column.type))


def join_summaries(layout: Layout, summaries: NDArray[np.uint8]) -> None:
    """Adds what each has of a narrower slot to the part of the wider one, in that one's units.

    Only an exact type has more than a count there: Layout sums up no float that was widened.
    """
    for column in layout.schema.payload:
        if not (old := column.narrower):
            continue
        counts = summaries[:, layout.summary_field(old, "count")]
        places = np.flatnonzero(counts.any(axis=1))
        more = np.zeros((len(places), layout.summary_size), np.uint8)
        more[:, layout.summary_field(column, "count")] = counts[places]
        for name, power in _POWERS.items() if column.type.exact else ():
            factor = 10 ** (power * (column.type.scale - old.type.scale))
            field = more[:, layout.summary_field(column, name)]
            field[:] = _times(summaries[places, layout.summary_field(old, name)], factor, field)
        at = ffi.from_buffer("int64_t[]", places)
        lib.bulla_fold_summaries(
            ffi.from_buffer(summaries), at, layout.c, ffi.from_buffer(more), len(places)
        )


def _times(numbers: NDArray[np.uint8], factor: int, like: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Each is a row of bytes. Only a sum that a device made up can overflow, and that wraps."""
    size, data, step = like.shape[1], numbers.tobytes(), numbers.shape[1]
    each = (data[at : at + step] for at in range(0, len(data), step))
    products = (int.from_bytes(n, "little", signed=True) * factor % 256**size for n in each)
    spelled = b"".join(product.to_bytes(size, "little") for product in products)
    return np.frombuffer(spelled, np.uint8).reshape(like.shape)
