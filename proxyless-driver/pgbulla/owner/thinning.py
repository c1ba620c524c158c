"""The coordinator of a load: it does not send what the table's budget would only drop."""

from collections import defaultdict

import numpy as np
import pyarrow as pa

from pgbulla.core.budget import Tally
from pgbulla.core.history import parse_seal
from pgbulla.core.sample import Position, count_levels, filter_copy, salt_of
from pgbulla.core.writer import Writer


class Coordinator:
    """It counts only this transaction's records, so its rounds are never above the final ones.

    The server drops the rest when the transaction ends.
    """

    def __init__(self, budget: int, device_budget: int | None) -> None:
        self._tallies: defaultdict[int, Tally] = defaultdict(lambda: Tally(budget, device_budget))

    def write(self, writer: Writer, batch: pa.RecordBatch) -> memoryview:
        """Like Writer.write(). Every row is signed and summarised, whether or not it is sent."""
        first, sealed = writer.next_seq, len(writer.bundles)
        data, keep = writer.write(batch), []
        for epoch in [*map(parse_seal, writer.bundles[sealed:]), writer.open]:
            start = max(first, epoch.first_seq)
            rows = epoch.first_seq + epoch.rows - start
            found = Position(epoch.device, epoch.epoch, start, rows, salt_of(epoch)).levels()
            tally = self._tallies[epoch.period]
            tally.add(epoch.device, count_levels(found))
            keep.append(found >= tally.round(epoch.device))
        return filter_copy(data, np.concatenate(keep))
