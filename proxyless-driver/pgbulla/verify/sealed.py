"""Reading single records out of their sealed epochs.

A record's tag proves nothing against someone who holds its key. So the record's place is kept, its
epoch is found by the signed counts in the history tree, and the values are taken from there.
"""

import numpy as np

from pgbulla.core.history import Integers, Mask, Nodes
from pgbulla.core.rows import Rows
from pgbulla.verify.history import History
from pgbulla.verify.window import ALL_TIME


def as_sealed(history: History, rows: Rows, doubted: Mask) -> Rows:
    """Replaces the doubted rows by those that their devices signed.

    `rows` are sorted by device and sequence number, distinct, and within the history's heads.
    """
    counts = np.zeros(len(history.table.roster), np.int64)
    counts[[head.device.number for head in history.heads]] = [head.rows for head in history.heads]
    starts = counts.cumsum() - counts

    def places(some: Rows) -> Integers:
        return np.asarray(starts[some.devices] + some.seqs)

    wanted = places(rows)[doubted]

    def holds_one(nodes: Nodes) -> Mask:
        first = starts[nodes["device"]] + nodes["first_seq"].astype(np.int64)
        end = first + nodes["rows"].astype(np.int64)
        return np.asarray(np.searchsorted(wanted, first) < np.searchsorted(wanted, end))

    parts = [rows.take(np.flatnonzero(~doubted))]
    for epochs in history.rows(history.leaves(ALL_TIME, wanted=holds_one), rows.values):
        at = np.searchsorted(wanted, found := places(epochs))
        parts.append(epochs.take(np.flatnonzero(wanted.take(at, mode="clip") == found)))
    joined = Rows.join(parts)
    return joined.take(np.argsort(places(joined)))
