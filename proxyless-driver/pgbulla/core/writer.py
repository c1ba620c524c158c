"""Encrypting and sealing one device's rows, and doing so again to audit them."""

import os
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from pgbulla.core.binding import CoreError, check, ffi, lib
from pgbulla.core.codec import borrowed_codec
from pgbulla.core.crypto import RangeKeys, SigningKey
from pgbulla.core.history import NODE_SIZE, SEAL_SIZE, parse_nodes, parse_seal
from pgbulla.core.layout import Arrays, Layout


def new_incarnation() -> bytes:
    return os.urandom(lib.BULLA_INCARNATION_SIZE)


class _Tree:
    """A bulla_writer with its peaks in memory."""

    def __init__(self, layout: Layout, keys: RangeKeys) -> None:
        self._layout, self._keys = layout, keys
        self._work = ffi.new("uint8_t[]", lib.bulla_writer_work_size(layout.c))
        self._c = ffi.new("bulla_writer *", [layout.c[0], keys.c[0], self._work])
        self._slot = NODE_SIZE + layout.summary_size + layout.filter_size
        room = lib.BULLA_MAX_PEAKS * self._slot
        self._slots = ffi.new("uint8_t[]", room)
        self._bundle = ffi.new("uint8_t[]", SEAL_SIZE + room + self._slot)
        bundle = [self._bundle, 0, len(self._bundle)]
        self._peaks = ffi.new("bulla_memory_peaks *", [self._slots, self._slot, bundle])

    def follow(self, seal: bytes, peaks: Sequence[bytes]) -> None:
        """Continues after a trusted seal. Each peak is an entry whose node is trusted."""
        lib.bulla_writer_follow(self._c, parse_seal(seal))
        for entry in peaks:
            height = int(parse_nodes(entry[:NODE_SIZE])["height"][0])
            slot = ffi.buffer(self._slots + height * self._slot, self._slot)
            slot[:] = entry[: self._slot].ljust(self._slot, b"\0")


class Writer(_Tree):
    """No two of one device may have the same incarnation. Finished bundles collect in `bundles`."""

    def __init__(
        self,
        layout: Layout,
        keys: RangeKeys,
        signing_key: SigningKey,
        device_name: str,
        incarnation: bytes | None = None,
        **seal_fields: int | bytes,
    ) -> None:
        super().__init__(layout, keys)
        self._signing_key = signing_key
        self._name = ffi.from_buffer(device_name.encode())
        self.incarnation = self._c.incarnation = incarnation or new_incarnation()
        self.bundles: list[bytes] = []
        for field, value in seal_fields.items():
            setattr(self._c.open, field, value)

    @property
    def next_seq(self) -> int:
        return int(self._c.open.first_seq + self._c.open.rows)

    @property
    def unsealed(self) -> int:
        return int(self._c.open.rows)

    @property
    def open(self) -> Any:
        """The seal of the epoch being written, as far as it is known."""
        return self._c.open

    def write(self, batch: pa.RecordBatch, extras: Sequence[pa.Array] = ()) -> memoryview:
        """Returns the server's rows in binary COPY format. `extras` are further bytea fields."""
        schema = self._layout.schema
        times = Arrays([batch[schema.time.name]])
        columns, more = Arrays(schema.slots_of(batch)), Arrays(extras)
        rows = ffi.new("bulla_rows *", [(self._name, len(self._name))])
        rows.times = ffi.cast("int64_t *", times.c[0].data) + times.c[0].offset
        rows.columns, rows.extras, rows.extra_count = columns.c, more.c, len(extras)
        rows.count = batch.num_rows
        overhead = 68 + len(self._name) + 5 * (len(schema.payload) + len(extras))
        data = np.empty(batch.num_rows * overhead + columns.bytes + more.bytes, np.uint8)
        copy = ffi.new("bulla_buffer *", [ffi.from_buffer(data), 0, len(data)])
        while True:
            if status := lib.bulla_batch_write(self._c, copy, rows):
                raise CoreError(status, rows.next)
            if rows.next == rows.count:
                return data[: copy.size].data
            self.seal()

    def seal(self) -> None:
        now = time.time_ns() // 1000
        digests = bytearray()
        if self._c.layout.signing & lib.BULLA_SIGNING_BUDGET:
            digests = bytearray(lib.BULLA_DIGESTS_SIZE)
            lib.bulla_writer_digests(ffi.from_buffer(digests), self._c)
        check(lib.bulla_batch_seal(self._c, self._peaks, now, self._signing_key.secret))
        bundle = ffi.buffer(self._bundle, self._peaks.bundle.size)
        self.bundles.append(bundle[:SEAL_SIZE] + digests + bundle[SEAL_SIZE:])


class Rewriter(_Tree):
    def __init__(self, layout: Layout, keys: RangeKeys) -> None:
        super().__init__(layout, keys)
        self._scratch = np.empty(lib.BULLA_MAX_PAYLOAD, np.uint8)

    def check(self, bundle: bytes, pack: bytes) -> None:
        """Raises unless the records decrypt and give this bundle. Call skip() after a failure."""
        sent = [(ffi.from_buffer(part), len(part)) for part in (bundle, pack)]
        scratch = ffi.from_buffer(self._scratch)
        with borrowed_codec() as codec:
            check(lib.bulla_batch_audit(self._c, self._peaks, scratch, codec, *sent))

    def skip(self, bundle: bytes) -> None:
        """Moves past a bundle that a chain has accepted, without its records."""
        at = last = SEAL_SIZE
        while at < len(bundle):
            node = ffi.from_buffer("bulla_node[]", bundle[at : at + NODE_SIZE])
            at, last = at + lib.bulla_entry_size(node), at
        self.follow(bundle, [bundle[last:]])
