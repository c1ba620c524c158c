"""Sorts any number of rows by device, time and arrival, in bounded memory.

Sorted runs go to a temporary file in small blocks. The merge reads blocks in the order of their
first keys: every row below the next unread block's first key is then in memory, and can go out.
"""

import os
import tempfile
from collections.abc import Iterator
from itertools import pairwise
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa

from pgbulla.errors import OperationalError
from pgbulla.files.chunk import Integers

RUN_BYTES = 24 << 20
BLOCK_BYTES = 256 << 10
MERGE_BYTES = 8 << 20


class _Block(NamedTuple):
    key: tuple[int, ...]
    offset: int
    size: int


class Sorter:
    """Two columns follow the caller's in each batch held here: device number and arrival."""

    def __init__(self, time: int) -> None:
        self._time = time
        self._held: list[pa.RecordBatch] = []
        self._held_bytes = 0
        self._blocks: list[_Block] = []
        self._file: IO[bytes] | None = None
        self._schema: pa.Schema = None
        self._sample: tuple[Integers, Integers] | None = None
        self.rows = 0

    def close(self) -> None:
        self._held = []
        if self._file:
            self._file.close()

    def add(self, batch: pa.RecordBatch, devices: pa.Array) -> None:
        arrival = pa.array(np.arange(self.rows, self.rows + len(batch)))
        batch = batch.append_column("device", devices).append_column("arrival", arrival)
        self.rows += len(batch)
        self._schema = batch.schema
        self._held.append(batch)
        self._held_bytes += batch.nbytes
        if self._held_bytes >= RUN_BYTES:
            self._spill()

    def finish(self) -> None:
        if self._blocks and self._held:
            self._spill()
        elif self._held:
            self._held = [self._run()]

    def sample(self) -> tuple[Integers, Integers]:
        """The device numbers and times of the first run."""
        return self._sample or (np.zeros(0, np.int64), np.zeros(0, np.int64))

    def _keys(self, batch: pa.RecordBatch) -> tuple[Integers, Integers, Integers]:
        times = batch.column(self._time).view(pa.int64())
        return batch.columns[-2].to_numpy(), times.to_numpy(), batch.columns[-1].to_numpy()

    def _sorted(self, batches: list[pa.RecordBatch]) -> pa.RecordBatch:
        """Empties the list, so that the rows are in memory at most twice."""
        batch = pa.concat_batches(batches)
        batches.clear()
        devices, times, arrivals = self._keys(batch)
        order = np.lexsort((arrivals, times, devices))
        return batch if (order[1:] > order[:-1]).all() else batch.take(order)

    def _run(self) -> pa.RecordBatch:
        run = self._sorted(self._held)
        self._held_bytes = 0
        if self._sample is None:
            devices, times, _ = self._keys(run)
            self._sample = devices.copy(), times.copy()
        return run

    def _spill(self) -> None:
        run = self._run()
        keys = self._keys(run)
        step = max(1, len(run) * BLOCK_BYTES // run.nbytes)
        try:
            # The file has no name, so no plaintext outlives the process, however it ends.
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            for start in range(0, len(run), step):
                data = run.slice(start, step).serialize()
                key = tuple(int(part[start]) for part in keys)
                self._blocks.append(_Block(key, self._file.tell(), data.size))
                self._file.write(data)
            self._file.flush()
        except OSError as error:
            raise OperationalError(
                f"cannot sort in {tempfile.gettempdir()}: {error.strerror}; set TMPDIR"
            ) from error

    def _merged(self) -> Iterator[pa.RecordBatch]:
        if self._file is None:
            yield from self._held
            return
        blocks = sorted(self._blocks)
        pending: list[pa.RecordBatch] = []
        fresh = carried = 0
        for block, following in zip(blocks, [*blocks[1:], None], strict=True):
            data = os.pread(self._file.fileno(), block.size, block.offset)
            pending.append(pa.ipc.read_record_batch(pa.py_buffer(data), self._schema))
            fresh += block.size
            if following is None:
                yield self._sorted(pending)
            elif fresh >= max(MERGE_BYTES, carried):
                batch = self._sorted(pending)
                start, end = 0, len(batch)
                for part, bound in zip(self._keys(batch), following.key, strict=True):
                    equal = part[start:end]
                    end = start + int(equal.searchsorted(bound, "right"))
                    start += int(equal.searchsorted(bound, "left"))
                pending.append(batch[start:])
                fresh, carried = 0, pending[0].nbytes
                yield batch[:start]

    def batches(self) -> Iterator[pa.RecordBatch]:
        """The caller's columns in order, each batch from one device."""
        for batch in self._merged():
            devices = self._keys(batch)[0]
            edges = np.flatnonzero(devices[1:] != devices[:-1]) + 1
            rows = batch.select(range(batch.num_columns - 2))
            for start, end in pairwise([0, *edges.tolist(), len(batch)]):
                if end > start:
                    yield rows[start:end]
