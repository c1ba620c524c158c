"""A history as its owner has corrected it. This is the one place where corrections take effect.

A plan sees a table only through History, so none needs to know of them:

- A corrected record is left out of the rows of its sealed epoch.
- Its new version is under a leaf of its own among the roots, at its new time: see Ledger.leaves.
- The signed times and filter of a node with a corrected epoch below it still bound the records that
  are left, so they go on ruling subtrees out. Its count and summary are wrong. opens() says that it
  has no summary, parts() refuses it, and totals.py works out the right ones.
- Whatever gets records in another way than by whole epochs is refused.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgbulla.core.history import Integers, Mask, Nodes, join, pick
from pgbulla.core.patches import Patch
from pgbulla.core.rows import Rows
from pgbulla.core.sample import Sample
from pgbulla.errors import InternalError
from pgbulla.manifest.state import Table
from pgbulla.model.schema import Column
from pgbulla.verify.heads import Head, roots_of
from pgbulla.verify.history import History, Tally
from pgbulla.verify.ledger import Ledger
from pgbulla.verify.prover import Batch
from pgbulla.verify.window import ALL_TIME, Window

_DEVICE_BITS = 24


class CorrectedHistory(History):
    def __init__(self, table: Table, heads: list[Head], tally: Tally, ledger: Ledger) -> None:
        super().__init__(table, heads, tally)
        self.ledger = ledger

    @cached_property
    def roots(self) -> Nodes:
        cells, listed = self.ledger.leaves, np.zeros(len(self.table.roster), np.bool_)
        listed[[head.device.number for head in self.heads]] = True
        nodes = join([roots_of(self.heads), pick(cells, listed[cells["device"]])])
        return nodes.take(np.argsort(nodes["id"]))

    def corrected(self, nodes: Nodes) -> Mask:
        return self.ledger.affects(nodes)

    def opens(self, nodes: Nodes, part: str = "summary") -> Mask:
        opened = super().opens(nodes, part)
        return opened if part == "filter" else opened & ~self.corrected(nodes)

    def parts(self, nodes: Nodes, part: str) -> NDArray[np.uint8]:
        if part != "filter":
            self._refuse(self.corrected(nodes).any(), f"a {part}")
        return super().parts(nodes, part)

    def note_summarised(self, nodes: Nodes) -> None:
        if self._paths.active:
            super().note_summarised(pick(nodes, ~self.ledger.are_cells(nodes)))

    def note_by_terms(self, used: bool = True) -> None:
        self._refuse(self.ledger.has_any(head.device.number for head in self.heads), "terms")
        super().note_by_terms(used)

    def epochs(
        self,
        leaves: Nodes,
        columns: Collection[Column],
        window: Window = ALL_TIME,
        sample: Sample | None = None,
    ) -> Iterator[Batch]:
        if not (corrected := self.corrected(leaves)).any():
            return super().epochs(leaves, columns, window, sample)
        self._refuse(sample is not None, "a sample")
        if self.dry:
            return super().epochs(pick(leaves, ~self.ledger.are_cells(leaves)), columns, window)
        return self._patched(leaves, corrected, columns, window)

    def _patched(
        self, leaves: Nodes, corrected: Mask, columns: Collection[Column], window: Window
    ) -> Iterator[Batch]:
        """Each batch of sealed epochs takes along the cells that come before the next one."""
        cells, places = self.ledger.are_cells(leaves), np.flatnonzero(corrected)
        patches = self.ledger.cells(leaves.take(places))
        ends = np.append(np.flatnonzero(~cells), len(leaves))
        start = done = 0
        for batch, rows in super().epochs(pick(leaves, ~cells), columns, window):
            end = ends[done := done + len(batch)]
            first, last = np.searchsorted(places, [start, end]).tolist()
            own = [(places[at], patches[at]) for at in range(first, last)]
            named = [(leaves["device"][at], patch.seqs) for at, patch in own if not cells[at]]
            parts = [rows.where(~_among(rows, named))]
            if new := [_narrowed(patch, rows.values) for at, patch in own if cells[at]]:
                rows = Rows.join(new)
                self._tally.records += len(rows)
                parts.append(rows.where((rows.times >= window.first) & (rows.times <= window.last)))
            yield leaves[start:end], Rows.join(parts)
            start = end

    def cell_rows(self, cells: Nodes, columns: Collection[Column]) -> list[Rows]:
        """All the corrected records of each."""
        found = [_narrowed(patch, columns) for patch in self.ledger.cells(cells)]
        self._tally.records += sum(map(len, found))
        return found

    def _refuse(self, wrong: Any, means: str) -> None:
        if wrong:
            raise InternalError(
                f'the plan would miss corrections of "{self.table.name}" by {means}'
            )


def _narrowed(patch: Patch, columns: Collection[Column]) -> Rows:
    rows = patch.rows
    return Rows(rows.devices, rows.seqs, rows.times, {c: rows.values[c] for c in columns})


def _among(rows: Rows, named: Sequence[tuple[int, Integers]]) -> Mask:
    """Whether each record is among the seqs that are named for its device."""
    if not named:
        return np.zeros(len(rows), np.bool_)
    devices = np.repeat([int(device) for device, _ in named], [len(seqs) for _, seqs in named])
    seqs, ranks = np.unique(np.concatenate([seqs for _, seqs in named]), return_inverse=True)
    at = np.minimum(np.searchsorted(seqs, rows.seqs), len(seqs) - 1)
    found: Mask = seqs[at] == rows.seqs
    keys = at[found] << _DEVICE_BITS | rows.devices[found]
    found[found] = np.isin(keys, ranks << _DEVICE_BITS | devices)
    return found
