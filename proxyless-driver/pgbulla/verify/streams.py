"""Reading a window's records bit by bit, for a reader that may stop at any point.

What is fetched grows by steps, so the server learns only roughly where the reader stopped.
"""

from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from pgbulla.core.history import Integers, Mask, Nodes, pick
from pgbulla.core.ids import first_epoch_of
from pgbulla.core.rows import Rows
from pgbulla.manifest.state import Table
from pgbulla.model.schema import MAX_TIME, MIN_TIME, Column
from pgbulla.verify.ends import ByTime
from pgbulla.verify.history import History
from pgbulla.verify.window import Window

_GROWTH = 4
_FIRST_ROWS = 4096


class Wanted(NamedTuple):
    """Records in `window`. Subtrees for which `subtrees` is false hold none that matter."""

    window: Window
    columns: Collection[Column]
    subtrees: Callable[[Nodes], Mask] | None = None


def in_any_order(history: History, wanted: Wanted, lazily: bool) -> Iterator[Rows]:
    """By device and epoch. If `lazily`, it starts with a single epoch."""
    window, columns, subtrees = wanted
    waiting = pick(history.roots, window.touches(history.roots))
    if lazily and len(waiting):
        first = waiting[0]
        oldest = first_epoch_of(first["id"])

        def on_left_edge(nodes: Nodes) -> Mask:
            own = (nodes["device"] == first["device"]) & (first_epoch_of(nodes["id"]) == oldest)
            return np.asarray(own & window.touches(nodes))

        waiting = history.walk(window).refine(waiting, on_left_edge, ByTime(1).likely)
        waiting = pick(waiting, window.touches(waiting))
    budget = 1
    while len(waiting):
        count = np.searchsorted(np.cumsum(waiting["rows"]), budget) + 1 if lazily else len(waiting)
        roots, waiting = waiting[:count], waiting[count:]
        yield from history.rows(history.leaves(window, subtrees, roots), columns, window)
        budget = max(_GROWTH * int(roots["rows"].sum()), _FIRST_ROWS)


def in_time_order(history: History, wanted: Wanted, direction: int, lazily: bool) -> Iterator[Rows]:
    """A record is given once no epoch that is still unread can hold one to come before it."""
    order, size = ByTime(direction), _FIRST_ROWS if lazily else None
    pieces: list[Rows] = []
    held = 0
    for rows, bound, idle in _by_bounds(history, wanted, order, lazily):
        pieces.append(rows)
        # Going through the waiting records after every batch could take quadratic time.
        if not idle and sum(map(len, pieces)) < 2 * held:
            continue
        rows = Rows.join(pieces)
        scores = order.scores(rows)
        while size and len(rows) > 2 * size and (cut := np.partition(scores, -size)[-size]) > bound:
            yield time_sorted(history.table, rows.where(scores >= cut), direction)
            rows, scores, size = rows.where(scores < cut), scores[scores < cut], size * _GROWTH
        yield time_sorted(history.table, rows.where(scores > bound), direction)
        pieces = [rows.where(scores <= bound)]
        held = len(pieces[0])


def _by_bounds(
    history: History, wanted: Wanted, order: ByTime, lazily: bool
) -> Iterator[tuple[Rows, int, bool]]:
    """Batches, each with the best score of any later one, and whether that one needs a request."""
    window, columns, subtrees = wanted
    waiting = pick(history.roots, window.touches(history.roots))
    width = 0 if lazily else MAX_TIME - MIN_TIME
    while len(waiting):
        reach = order.reach(waiting, window, width)
        leaves, waiting = history.leaves_and_rest(reach, subtrees, waiting)
        waiting = pick(waiting, window.touches(waiting))
        leaves = leaves.take(np.argsort(~order.bounds(leaves), kind="stable"))
        rest = order.bounds(waiting).max(initial=MIN_TIME - MAX_TIME)
        later, done = np.append(np.maximum(order.bounds(leaves), rest), rest), 0
        for batch, rows in history.epochs(leaves, columns, window):
            done += len(batch)
            yield rows, int(later[done]), done == len(leaves)
        width = max(6 * width, history.table.schema.epoch // 2)


def time_sorted(table: Table, rows: Rows, direction: int) -> Rows:
    """Records with one time go by device and then by sequence number, in the same direction."""
    keys: list[Integers] = [rows.seqs, rows.times]
    if len(rows) and rows.devices.min() != rows.devices.max():
        keys.insert(1, np.asarray(pc.rank(table.device_values), np.int64)[rows.devices])
    return rows.take(np.lexsort(keys)[::direction])
