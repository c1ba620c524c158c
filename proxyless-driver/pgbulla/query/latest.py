"""Finding the newest records, and proving that there are none newer.

The search keeps subtrees that cover every epoch not yet read. It ends when each of them is too old
to matter, or has a filter that excludes the key.
"""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgbulla.core.history import Integers, Mask, Nodes, children_of, join, pick
from pgbulla.core.rows import Rows
from pgbulla.model.schema import MIN_TIME, Column
from pgbulla.read.history import History, Window
from pgbulla.verify.tree import NO_NODES

_FEW = 8
_AHEAD = 32


def newest_rows(
    history: History,
    window: Window,
    columns: Collection[Column],
    limit: int,
    each_device: bool = False,
    keys: pa.Array | None = None,
) -> Rows:
    """The newest `limit` records with one of `keys`, and all that tie with the oldest of those."""
    table, walk = history.table, history.walk(window)
    hashed = None if keys is None else [table.layout.key_bytes(key) for key in keys]
    columns = {*columns, table.key}
    found, width = history.no_rows(columns), 1
    floors = np.full(len(table.roster), MIN_TIME - 1)
    untested, waiting = history.roots, NO_NODES

    def relevant(nodes: Nodes) -> Nodes:
        return pick(nodes, window.touches(nodes) & (nodes["max_time"] >= floors[nodes["device"]]))

    while True:
        untested = relevant(untested)
        if hashed is not None:
            untested = pick(untested, history.may_hold(untested, hashed))
        if not len(waiting := join([relevant(waiting), untested])):
            return found
        # Until there are enough records, only the most promising subtrees are worth opening.
        chosen = _ranks(waiting["device"] * each_device, waiting["max_time"]) < width
        chosen |= floors[waiting["device"]] >= MIN_TIME
        if hashed is not None and len(waiting) <= _FEW:
            chosen |= waiting["height"] > 0
        leaves = pick(waiting, chosen & (waiting["height"] == 0))
        inner, waiting = pick(waiting, chosen & (waiting["height"] > 0)), pick(waiting, ~chosen)
        if hashed is None:
            walk.offered(_right_spines(inner))
        else:
            history.prover.look_ahead(children_of(inner["id"]), _next_levels(inner["id"]))
        untested = walk.children(inner)
        if len(leaves):
            batches = history.rows(leaves.take(np.argsort(leaves["id"])), columns, window)
            found = Rows.join([found, *(_matching(rows, table.key, keys) for rows in batches)])
            found, width = _newest(found, floors, limit, each_device), 2 * width


def _ranks(groups: Integers, times: Integers) -> Integers:
    """Each item's place in its group, newest first."""
    order = np.lexsort([-times, groups])
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return ranks


def _newest(rows: Rows, floors: Integers, limit: int, each_device: bool) -> Rows:
    """Raises `floors` to the time that a device's records must reach, and drops the rest."""
    last: Mask = _ranks(rows.devices * each_device, rows.times) == limit - 1
    if last.any():
        floors[rows.devices[last] if each_device else slice(None)] = rows.times[last]
    return rows.take(np.flatnonzero(rows.times >= floors[rows.devices]))


def _matching(rows: Rows, key: Column, keys: pa.Array | None) -> Rows:
    if keys is None:
        return rows
    return rows.take(np.flatnonzero(pc.is_in(rows.values[key], keys)))


def _right_spines(nodes: Nodes) -> Integers:
    """The children of the nodes along each right edge, where the newest records mostly are."""
    heights = nodes["height"].astype(np.int64)
    steps = np.arange(heights.sum()) - np.repeat(np.cumsum(heights) - heights, heights)
    return children_of(np.repeat(nodes["id"], heights) - steps)


def _next_levels(ids: Integers) -> Integers:
    """The children, and as many further levels as cost less than another trip to the server."""
    found = level = children_of(ids)
    while 0 < 2 * len(inner := level[level & 63 > 0]) <= _AHEAD - len(found):
        found = np.concatenate([found, level := children_of(inner)])
    return found
