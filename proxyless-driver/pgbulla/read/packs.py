"""Fetching epochs in batches, while the caller checks those that have come. Nothing is checked.

One request asks for many batches, so a long scan takes few round trips. Its size is bounded,
because all of it may have to wait in memory while another scan uses the connection.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeAlias

import numpy as np

from pgbulla.core.history import Nodes
from pgbulla.core.layout import Layout
from pgbulla.server.background import Background

Sent: TypeAlias = list[Any]
_BATCH_BYTES = 3 << 20
_FIRST_BATCH_ROWS = 2048
_BATCHES = 24
# The next request is made when this few batches are left to check.
_RESERVE = 4
# An epoch's seal costs as much as this many records.
_EPOCH_ROWS = 8


def in_batches(
    layout: Layout, leaves: Nodes, fetch: Callable[[Sequence[Nodes]], Iterator[Sent]]
) -> Iterator[tuple[Nodes, Sent]]:
    """At least one batch. `fetch` gives each leaf's id, seal and pack, for each batch in turn."""
    ends = np.cumsum(leaves["rows"] + _EPOCH_ROWS)
    asked, rows = 0, _FIRST_BATCH_ROWS
    row_bytes = layout.largest_epochs(0, 1)

    def next_batches(count: int) -> list[Nodes]:
        nonlocal asked, rows
        batches: list[Nodes] = []
        while asked < len(leaves) and len(batches) < count:
            end = int(np.searchsorted(ends, (ends[asked - 1] if asked else 0) + rows)) + 1
            batches.append(leaves[asked:end])
            asked, rows = end, min(4 * rows, _BATCH_BYTES // row_bytes)
        return batches

    if layout.varies or ends[:-1].max(initial=0) < rows:
        # Only the first batch shows how large records with text are.
        batch = next_batches(1)[0] if len(leaves) else leaves
        [sent] = fetch([batch]) if len(batch) else [[]]
        size = sum(len(pack or b"") for _, _, pack in sent)
        row_bytes = size // int((batch["rows"] + _EPOCH_ROWS).sum() + 1) + 1
        rows = min(4 * _FIRST_BATCH_ROWS, _BATCH_BYTES // row_bytes)
        if asked >= len(leaves):
            yield batch, sent
            return
        first = [(batch, sent)]
    else:
        first = []
    arrived: SimpleQueue[tuple[Nodes, Sent] | BaseException] = SimpleQueue()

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
