"""The numbers by which an UPDATE or DELETE tells rows apart. PostgreSQL sees them as ctid."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from pgbulla.core.history import Integers
from pgbulla.core.rows import Rows
from pgbulla.errors import NotSupportedError
from pgbulla.postgres.batches import Batch, EncodedColumn
from pgbulla.verify.heads import Head

# The number of the column ctid.
ROW_ID = -1
_MOST = 1 << 48


def with_ids(batch: Batch, ids: Integers) -> Batch:
    return batch.beside(EncodedColumn(ROW_ID, 0, pa.array(ids))) if batch.count else batch


class RowIds:
    """The transaction's `own` rows come first. Then each device gets a number for each of its seqs,
    so a record has the same one however often it is read."""

    def __init__(self, own: int) -> None:
        self.own = self._next = own
        self.starts: dict[int, int] = {}

    def of(self, rows: Rows, heads: Mapping[int, Head]) -> Integers:
        devices, places = np.unique(rows.devices, return_inverse=True)
        for device in devices.tolist():
            if device not in self.starts:
                self.starts[device], self._next = self._next, self._next + heads[device].rows
        if self._next > _MOST:
            raise NotSupportedError("the devices have too many records for one statement")
        starts = np.array([self.starts[device] for device in devices.tolist()], np.int64)
        return starts[places] + rows.seqs

    def records(self, ids: Integers) -> tuple[Integers, Integers]:
        """The device and seq of each."""
        devices, starts = np.array(list(self.starts.items()), np.int64).T
        at = np.searchsorted(starts, ids, "right") - 1
        return devices[at], ids - starts[at]
