"""Cutting the excluded epochs out of history trees, and out of what the server finds by terms."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from pgbulla.core.history import Integers, Mask, Nodes
from pgbulla.core.ids import (
    children_of,
    device_of,
    epoch_of,
    first_leaf_of,
    node_id,
)
from pgbulla.core.rows import Rows
from pgbulla.core.terms import Span
from pgbulla.errors import AlteredError
from pgbulla.manifest.exclusions import Gap
from pgbulla.manifest.state import Table

_PAST_ALL = np.iinfo(np.int64).max


class EpochRanges:
    """For each device's number, some (first, end) of epochs: in order, and none adjacent."""

    def __init__(self, ranges: Mapping[int, Sequence[Sequence[int]]]) -> None:
        ends = [
            (node_id(device, each[0]), node_id(device, each[1]))
            for device in sorted(ranges)
            for each in ranges[device]
        ]
        self._firsts, self._ends = np.array([*ends, (_PAST_ALL, _PAST_ALL)], np.int64).T

    def hold(self, nodes: Nodes) -> Mask:
        first, end, at = self._find(nodes)
        return np.asarray((self._firsts[at] <= first) & (end <= self._ends[at]))

    def split(self, nodes: Nodes) -> Mask:
        """Where a node has epochs both inside and outside."""
        _, end, at = self._find(nodes)
        return np.asarray((self._firsts[at] < end) & ~self.hold(nodes))

    def _find(self, nodes: Nodes) -> tuple[Integers, Integers, Integers]:
        ids = nodes["id"]
        first, end = first_leaf_of(ids), node_id(device_of(ids), epoch_of(ids) + 1)
        return first, end, np.searchsorted(self._ends, first, "right")


def ids_beside(device: int, epochs: int, cuts: Iterable[int]) -> Integers:
    """The nodes that it takes to cut a history of `epochs` after each of these counts of them."""
    straddling = {
        node_id(device, end - 1, height)
        for cut in cuts
        for height in range(1, epochs.bit_length())
        if cut % (1 << height) and (end := (cut >> height) + 1 << height) <= epochs
    }
    return children_of(np.array(sorted(straddling), np.int64))


def check_kept(table: Table, rows: Rows) -> Rows:
    """For records that the server picked out, sorted by device and sequence number."""
    for number in np.unique(rows.devices).tolist() if table.exclusions else ():
        device = table.roster[number]
        seqs = rows.seqs[slice(*np.searchsorted(rows.devices, [number, number + 1]))]
        for gap in device.gaps:
            first, end = np.searchsorted(seqs, [gap.first_seq, gap.end_seq])
            if first < end:
                raise AlteredError(f"record {seqs[first]} is excluded", table.name, device.name)
    return rows


def kept_spans(spans: Sequence[Span], gaps: Sequence[Gap]) -> Iterator[Span]:
    at = 0
    for first, end, incarnation in spans:
        while first < end:
            while at < len(gaps) and gaps[at].end_seq <= first:
                at += 1
            hole, after = gaps[at][2:] if at < len(gaps) else (end, end)
            if first < hole:
                yield Span(first, min(hole, end), incarnation)
            first = after
