"""Finding the first few records in some order, and proving that none comes before them.

Each record has a score, and the greatest come first. Each node of a history tree has a bound on its
records' scores. The search keeps subtrees that cover every epoch not yet read. It ends when each of
them has too low a bound to matter, or a filter that excludes the key.
"""

from collections.abc import Collection
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgbulla.core.history import Integers, Nodes, join, pick
from pgbulla.core.ids import children_of, height_of
from pgbulla.core.rows import Rows
from pgbulla.model.schema import Column
from pgbulla.verify.history import History
from pgbulla.verify.tree import NO_NODES
from pgbulla.verify.window import Window

_FEW = 8
_AHEAD = 32
_LOWEST = np.iinfo(np.int64).min


class Order(Protocol):
    def bounds(self, nodes: Nodes) -> Integers: ...

    def scores(self, rows: Rows) -> Integers: ...

    def likely(self, nodes: Nodes) -> Integers:
        """The ids of the nodes below these that the search will probably need."""


class ByTime:
    """The newest first if `direction` is -1, as in ORDER BY ... DESC."""

    def __init__(self, direction: int) -> None:
        self._newest = direction < 0

    def bounds(self, nodes: Nodes) -> Integers:
        return np.asarray(nodes["max_time"] if self._newest else -nodes["min_time"])

    def scores(self, rows: Rows) -> Integers:
        return rows.times if self._newest else -rows.times

    def reach(self, nodes: Nodes, window: Window, width: int) -> Window:
        """The part of the window that lies within `width` of the nodes' best time in it."""
        if self._newest:
            best = min(int(nodes["max_time"].max()), window.last)
            return Window(max(best - width, window.first), window.last)
        best = max(int(nodes["min_time"].min()), window.first)
        return Window(window.first, min(best + width, window.last))

    def likely(self, nodes: Nodes) -> Integers:
        """The children of the nodes along one edge of each subtree."""
        found, ids = [], nodes["id"]
        while len(ids := ids[height_of(ids) > 0]):
            found.append(children := children_of(ids))
            ids = children[len(ids) :] if self._newest else children[: len(ids)]
        return np.concatenate(found)


def first_rows(
    history: History,
    window: Window,
    columns: Collection[Column],
    order: Order,
    count: int,
    each_device: bool = False,
    keys: pa.Array | None = None,
) -> Rows:
    """The first `count` records with one of `keys`, and all that tie with the last of those."""
    table, walk = history.table, history.walk(window)
    hashed = None if keys is None else [table.layout.key_bytes(key) for key in keys]
    columns = {*columns, table.key} if keys is not None else columns
    found, width = history.no_rows(columns), 1
    floors = np.full(len(table.roster), _LOWEST)
    untested, waiting = history.roots, NO_NODES

    def relevant(nodes: Nodes) -> Nodes:
        nodes = pick(nodes, window.touches(nodes))
        return pick(nodes, order.bounds(nodes) >= floors[nodes["device"]])

    while True:
        untested = relevant(untested)
        if hashed is not None:
            untested = pick(untested, history.may_hold(untested, hashed))
        if not len(waiting := join([relevant(waiting), untested]) if len(waiting) else untested):
            return found
        # Until there are enough records, only the most promising subtrees are worth opening.
        chosen = _ranks(waiting["device"] * each_device, order.bounds(waiting)) < width
        chosen |= floors[waiting["device"]] > _LOWEST
        if hashed is not None and len(waiting) <= _FEW:
            chosen |= waiting["height"] > 0
        leaves = pick(waiting, chosen & (waiting["height"] == 0))
        inner, waiting = pick(waiting, chosen & (waiting["height"] > 0)), pick(waiting, ~chosen)
        if hashed is None:
            untested = walk.children(inner, order.likely)
        else:
            history.look_ahead(inner, _next_levels)
            untested = walk.children(inner)
        if len(leaves):
            for rows in history.rows(leaves.take(np.argsort(leaves["id"])), columns, window):
                rows = _best(_matching(rows, table.key, keys), order, floors, count, each_device)
                found = _best(Rows.join([found, rows]), order, floors, count, each_device)
            width *= 2


def _ranks(groups: Integers, scores: Integers) -> Integers:
    """Each item's place in its group, greatest first."""
    order = np.lexsort([~scores, groups])
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return ranks


def _best(rows: Rows, order: Order, floors: Integers, count: int, each_device: bool) -> Rows:
    """Raises `floors` to the score that a device's records must reach, and drops the rest."""
    scores = order.scores(rows)
    if not each_device and len(rows) >= count:
        np.maximum(floors, np.partition(scores, -count)[-count], out=floors)
    elif each_device:
        last = slice(None) if count == 1 else _ranks(rows.devices, scores) == count - 1
        np.maximum.at(floors, rows.devices[last], scores[last])
    return rows.where(scores >= floors[rows.devices])


def _matching(rows: Rows, key: Column, keys: pa.Array | None) -> Rows:
    return rows if keys is None else rows.where(np.asarray(pc.is_in(rows.values[key], keys)))


def _next_levels(nodes: Nodes) -> Integers:
    """The children, and as many further levels as cost less than another trip to the server."""
    found = level = children_of(nodes["id"])
    while 0 < 2 * len(inner := level[height_of(level) > 0]) <= _AHEAD - len(found):
        found = np.concatenate([found, level := children_of(inner)])
    return found
