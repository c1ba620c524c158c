"""A patch: what one correction does to the records of one epoch, within one period of time.

It is encrypted under that period's range key, so exactly those who may read the period open it. A
record whose time moves to another period is in two patches: one removes it, and one sets it.
"""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from pgbulla.core import boxes
from pgbulla.core.binding import ffi, lib
from pgbulla.core.crypto import RangeKeys, derive
from pgbulla.core.history import Integers
from pgbulla.core.ids import device_of, epoch_of
from pgbulla.core.rows import Rows
from pgbulla.model.schema import Schema

# A correction's index has one for each patch. `id` is that of the epoch's leaf, `rows` counts the
# records that it sets, and `lock` is the key of the reason, under a pad.
LISTING: np.dtype[Any] = np.dtype(
    [
        ("id", "<i8"),
        ("period", "<i8"),
        ("rows", "<u4"),
        ("size", "<u4"),
        ("hash", "V32"),
        ("lock", "V32"),
    ]
)
_KEY_USE = 0x63
_COUNTS = struct.Struct("<II")
_PADDING = 256


class Patch(NamedTuple):
    """It names the records `seqs`, in order. Those that are not in `rows` are removed."""

    seqs: Integers
    rows: Rows

    def then(self, later: "Patch") -> "Patch":
        """Both must have the same columns."""
        left = self.rows.where(~np.isin(self.rows.seqs, later.seqs))
        return Patch(np.union1d(self.seqs, later.seqs), Rows.join([left, later.rows]))

    def fitted(self, schema: Schema) -> "Patch":
        by_id = {column.id: array for column, array in self.rows.values.items()}
        return Patch(
            self.seqs, _rows(schema, self.rows.devices, self.rows.seqs, self.rows.times, by_id)
        )


class PatchKeys(NamedTuple):
    box: bytes
    pad: bytes

    def unlocked(self, lock: bytes) -> bytes:
        """The same step makes a lock of a key."""
        return bytes(a ^ b for a, b in zip(lock, self.pad, strict=True))


def patch_keys(
    held: RangeKeys, generation: int, salt: bytes, leaf: int, period: int
) -> PatchKeys | None:
    """None if the keys that are held do not reach the period."""
    found, key = ffi.new("bulla_range_key *"), ffi.new("uint8_t[32]")
    if lib.bulla_range_find(found, held.c, generation, period, period) != lib.BULLA_OK:
        return None
    lib.bulla_leaf_key(key, ffi.new("uint8_t[16]"), found, _KEY_USE, salt, epoch_of(leaf), 0)
    return PatchKeys(derive(bytes(key), "patch"), derive(bytes(key), "reason"))


def close_patch(patch: Patch, keys: PatchKeys) -> bytes:
    removed, stream = np.setdiff1d(patch.seqs, patch.rows.seqs), pa.BufferOutputStream()
    if len(patch.rows):
        # A copy: Arrow would write a slice with some bytes of its neighbours.
        rows = patch.rows.take(np.argsort(patch.rows.seqs))
        values = {str(c.id): array for c, array in rows.values.items() if not c.hidden}
        batch = pa.record_batch({"seq": rows.seqs, "time": rows.times, **values})
        with pa.ipc.new_stream(stream, batch.schema) as writer:
            writer.write_batch(batch)
    parts = [removed.astype("<i8").tobytes(), stream.getvalue().to_pybytes()]
    return boxes.close(
        padded(_COUNTS.pack(len(removed), len(parts[1])) + b"".join(parts)), keys.box
    )


def open_patch(box: bytes, keys: PatchKeys, leaf: int, schema: Schema) -> Patch:
    """For a box whose hash the owner has signed. Raises ValueError."""
    plain = boxes.open_box(box, keys.box)
    count, size = _COUNTS.unpack_from(plain)
    removed, start = np.frombuffer(plain, "<i8", count, _COUNTS.size), _COUNTS.size + 8 * count
    seqs = times = np.empty(0, np.int64)
    values: dict[int, pa.Array] = {}
    if size:
        batch = pa.ipc.open_stream(plain[start : start + size]).read_next_batch()
        seqs, times = (array.to_numpy() for array in batch.columns[:2])
        values = dict(zip(map(int, batch.schema.names[2:]), batch.columns[2:], strict=True))
    rows = _rows(schema, np.full(len(seqs), device_of(leaf)), seqs, times, values)
    return Patch(np.union1d(removed, seqs), rows)


def merged(patches: Sequence[Patch]) -> Patch:
    """In pairs, so that many take little more time than their size."""
    if len(patches) == 1:
        return patches[0]
    half = len(patches) // 2
    return merged(patches[:half]).then(merged(patches[half:]))


def padded(plain: bytes) -> bytes:
    return plain + bytes(-len(plain) % _PADDING)


def _rows(
    schema: Schema, devices: Integers, seqs: Integers, times: Integers, by_id: dict[int, pa.Array]
) -> Rows:
    """With the table's columns as they are now. One that was added since is NULL."""
    values = {}
    for column in schema.payload:
        array = None if column.hidden else by_id.get(column.id)
        values[column] = (
            pa.nulls(len(seqs), column.type.arrow) if array is None else column.fitted(array)
        )
    return Rows(devices, seqs, times, values)
