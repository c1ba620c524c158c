"""Fetching epochs in batches, while the caller checks those that have come. Nothing is checked.

One request asks for many batches, so a long scan takes few round trips. Its size is bounded,
because all of it may have to wait in memory while another scan uses the connection.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from queue import SimpleQueue

import numpy as np

from pgbulla.core.epochs import block_numbers
from pgbulla.core.history import Nodes
from pgbulla.core.layout import Layout
from pgbulla.core.sample import Sample
from pgbulla.manifest.state import Table
from pgbulla.model.schema import Column
from pgbulla.server.background import Background
from pgbulla.server.proofs import PATH_ROW, Prover, Selection
from pgbulla.server.replies import ROW_OVERHEAD, expecting
from pgbulla.verify.path_tally import PathTally
from pgbulla.verify.prover import OfferedEpochs

_BATCH_BYTES = 3 << 20
_FIRST_BATCH_ROWS = 2048
# Columns cost so little a record that a smaller batch would be mostly its fixed costs.
_COLUMNAR_ROWS = 40_000
_BATCHES = 24
# With fewer, a short read would do little checking while the server works.
_LEAST_BATCHES = 8
# The next request is made when this few batches are left to check.
_RESERVE = 4
# An epoch's seal costs as much as this many records.
_EPOCH_ROWS = 8
# A block's headers, least padding and share of the index.
_BLOCK_OVERHEAD = 200


class Packs:
    """The epochs of one table. Those that need a path proof bring it in the same trip."""

    def __init__(self, table: Table, prover: Prover, paths: PathTally) -> None:
        self._layout, self._prover, self._paths = table.layout, prover, paths
        self._packed = table.packed

    def fetch(
        self, leaves: Nodes, sample: Sample | None = None, selection: Selection | None = None
    ) -> OfferedEpochs:
        self._prover.bring_paths(endorsed := self._paths.needed(leaves))
        with expecting(self._largest(leaves) + len(endorsed) * PATH_ROW):
            if sample:
                return self._prover.sample(leaves["id"], sample)
            return self._prover.epochs(leaves["id"], selection)

    def batches(
        self, leaves: Nodes, sample: Sample | None = None, columns: Collection[Column] | None = None
    ) -> Iterator[tuple[int, OfferedEpochs]]:
        selection = None
        if self._packed and columns is not None:
            counts = np.unique(leaves["columns"]).tolist()
            selection = Selection(block_numbers(self._layout, columns), counts)
        fetch = partial(self._each, sample=sample, selection=selection)
        for batch, sent in in_batches(self._layout, leaves, fetch, bool(selection)):
            yield len(batch), sent

    def _each(
        self, batches: Sequence[Nodes], sample: Sample | None, selection: Selection | None
    ) -> Iterator[OfferedEpochs]:
        if len(batches) == 1 or sample or self._paths.active:
            yield from (self.fetch(batch, sample, selection) for batch in batches)
            return
        with expecting(2 * max(map(self._largest, batches))):
            yield from self._prover.epoch_batches([batch["id"] for batch in batches], selection)

    def _largest(self, leaves: Nodes) -> int:
        most = self._layout.largest_epochs(len(leaves), int(leaves["rows"].sum()))
        if self._packed:
            # Blocks that do not compress are padded by a quarter at most.
            most += most // 4 + len(leaves) * (len(self._layout.slots) + 1) * _BLOCK_OVERHEAD
        return most + len(leaves) * ROW_OVERHEAD


def in_batches(
    layout: Layout,
    leaves: Nodes,
    fetch: Callable[[Sequence[Nodes]], Iterator[OfferedEpochs]],
    columnar: bool = False,
) -> Iterator[tuple[Nodes, OfferedEpochs]]:
    """At least one batch. `fetch` gives each leaf's id, seal and pack, for each batch in turn."""
    ends = np.cumsum(leaves["rows"] + _EPOCH_ROWS)
    row_bytes, least = layout.largest_epochs(0, 1), 24 + sum(size for _, size in layout.slots)
    budget = _BATCH_BYTES * (2 if columnar else 1)
    fewest = min(_COLUMNAR_ROWS, budget // least) if columnar else _FIRST_BATCH_ROWS
    asked, rows = 0, _FIRST_BATCH_ROWS if layout.varies else fewest
    share = max(int(ends.max(initial=0)) // _LEAST_BATCHES, fewest)

    def next_batches(count: int) -> list[Nodes]:
        nonlocal asked, rows
        batches: list[Nodes] = []
        while asked < len(leaves) and len(batches) < count:
            end = int(np.searchsorted(ends, (ends[asked - 1] if asked else 0) + rows)) + 1
            batches.append(leaves[asked:end])
            asked, rows = end, min(4 * rows, share, budget // row_bytes)
        return batches

    if layout.varies or ends[:-1].max(initial=0) < rows:
        # Only the first batch shows how large records with text are.
        batch = next_batches(1)[0] if len(leaves) else leaves
        [sent] = fetch([batch]) if len(batch) else [[]]
        size = sum(len(pack or b"") for _, _, pack in sent)
        # Compressed records take more room once they are opened.
        row_bytes = max(size // int((batch["rows"] + _EPOCH_ROWS).sum() + 1) + 1, least)
        rows = min(4 * fewest, share, budget // row_bytes)
        if asked >= len(leaves):
            yield batch, sent
            return
        first = [(batch, sent)]
    else:
        first = []
    arrived: SimpleQueue[tuple[Nodes, OfferedEpochs] | BaseException] = SimpleQueue()

    def request(batches: Sequence[Nodes]) -> None:
        try:
            for each in zip(batches, fetch(batches), strict=True):
                arrived.put(each)
        except BaseException as error:
            arrived.put(error)
            raise

    with Background() as worker:
        waiting = 0
        while waiting or asked < len(leaves):
            if waiting <= _RESERVE and (batches := next_batches(_BATCHES)):
                worker.submit(partial(request, batches))
                waiting += len(batches)
            while first:
                yield first.pop()
            if isinstance(each := arrived.get(), BaseException):
                raise each
            waiting -= 1
            yield each
