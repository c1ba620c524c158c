"""Deciding from a subtree's signed summary that none of its records passes a query's conditions.

A summary has each column's count of values, and the least and the greatest. A node has its own
count of records, so it also shows whether there are NULLs. A subtree is skipped only if these rule
out every record. One without a summary that the reader can open is never skipped. A summary from
before a column was added counts no value of it, which is right: its records read as NULL there.
One of version 1 does not bound floats, and so rules nothing out by them.

Only the columns that the manifest lists under `skipping` are ever looked at, because the server
sees which subtrees are opened.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pgbulla.core.floats import FloatTotals
from pgbulla.core.history import Integers, Mask, Nodes, pick
from pgbulla.core.ids import children_of, height_of
from pgbulla.errors import InternalError
from pgbulla.model.schema import Column
from pgbulla.model.terms import sortable
from pgbulla.model.terms.filters import Filter, Joined, Within
from pgbulla.model.terms.ranges import NULL, Ranges
from pgbulla.verify.history import History
from pgbulla.verify.window import Window

# A trip brings this many levels of the tree, and more while they are no more than so many nodes.
_LEVELS_AHEAD, _NODES_AHEAD = 3, 1024


class Extremes(NamedTuple):
    """Of one column, for each node. `least` and `greatest` are rows of sortable bytes.

    They mean nothing without `values`, and nothing here does unless `known`.
    """

    known: Mask
    values: Mask
    nulls: Mask
    least: NDArray[np.uint8]
    greatest: NDArray[np.uint8]


class Outlines:
    """What some trusted nodes say of their records. Summaries are fetched when first needed."""

    def __init__(self, history: History, nodes: Nodes, parts: tuple[str, ...]) -> None:
        self._history, self._table, self.nodes, self._parts = history, history.table, nodes, parts

    def may_pass(self, filter: Filter) -> Mask:
        if isinstance(filter, Joined):
            masks = [np.full(len(self.nodes), filter.every), *map(self.may_pass, filter.parts)]
            return np.asarray(np.all(masks, axis=0) if filter.every else np.any(masks, axis=0))
        if filter.column == self._table.schema.device:
            return np.asarray(filter.passes(self._table.device_values)[self.nodes["device"]])
        return _may_hold(self.extremes(filter.column), filter)

    def extremes(self, column: Column) -> Extremes:
        nodes, table, width = self.nodes, self._table, column.type.sortable_width
        if column == table.schema.time:
            least, greatest = (
                sortable.from_little(nodes[end].copy().view(np.uint8).reshape(-1, 8), width)
                for end in ("min_time", "max_time")
            )
            every = np.ones(len(nodes), np.bool_)
            return Extremes(every, nodes["rows"] > 0, ~every, least, greatest)
        if column not in table.skipping:
            raise InternalError(f'no request may follow from the values of "{column.name}"')
        known, summaries = self._summaries
        if column in table.layout.floats:
            totals = FloatTotals(table.layout, column, summaries)
            least, greatest = (
                sortable.fixed(pa.array(totals.extreme(end)), column.type) for end in ("min", "max")
            )
            values, nulls = totals.counts > 0, totals.counts < nodes["rows"]
            return Extremes(known & totals.known, values, nulls, least, greatest)
        count, least, greatest = (
            summaries[:, table.layout.summary_field(column, name)]
            for name in ("count", "min", "max")
        )
        counts = count.copy().view(np.int64).ravel()
        least, greatest = (sortable.from_little(end, width) for end in (least, greatest))
        return Extremes(known, counts > 0, counts < nodes["rows"], least, greatest)

    @cached_property
    def _summaries(self) -> tuple[Mask, NDArray[np.uint8]]:
        history, nodes = self._history, self.nodes
        known = (nodes["summary_size"] > 0) & history.opens(nodes)
        summaries = np.zeros((len(nodes), self._table.layout.summary_size), np.uint8)
        if len(some := pick(nodes, known)):
            history.look_ahead_below(some, lambda new: _with_lower(new["id"], 1), self._parts)
            summaries[known] = history.parts(some, "summary")
        return known, summaries


class Sieve:
    """Tests subtrees against a filter. If `keyed`, the caller tests their Bloom filters too."""

    def __init__(self, history: History, filter: Filter, keyed: bool) -> None:
        self.history, self.filter = history, filter
        self._parts = ("summary", "filter") if keyed else ("summary",)

    def inside(self, window: Window) -> Nodes:
        """Subtrees that cover the window. Its edges cut none of them but leaves."""
        history = self.history
        nodes = history.walk(window).refine(
            history.roots, lambda nodes: window.touches(nodes) & ~window.holds(nodes)
        )
        return pick(nodes, window.touches(nodes))

    def outlines(self, nodes: Nodes) -> Outlines:
        return Outlines(self.history, nodes, self._parts)

    def keeps(self, outlines: Outlines) -> Mask:
        """False where it is proved that no record passes."""
        kept = outlines.may_pass(self.filter)
        self.history.note_summarised(pick(outlines.nodes, ~kept))
        return kept

    def will_open(self, nodes: Nodes) -> None:
        """Has one trip bring the next few levels, with their summaries."""
        if len(inner := pick(nodes, nodes["height"] > 0)):
            self.history.look_ahead(inner, _levels_below, self._parts)


def strings(*parts: NDArray[np.uint8]) -> NDArray[np.bytes_]:
    """Joins columns of bytes into a string for each row. numpy compares those byte by byte."""
    matrix = np.ascontiguousarray(np.hstack(parts))
    return matrix.view(f"S{matrix.shape[1]}").ravel()


def _may_hold(extremes: Extremes, test: Within) -> Mask:
    low, high = (_edges_below(test.values, end) for end in (extremes.least, extremes.greatest))
    overlaps = extremes.values & ((low % 2 == 1) | (low != high))
    return np.asarray(~extremes.known | overlaps | (extremes.nulls & (NULL in test.values)))


def _edges_below(ranges: Ranges, values: NDArray[np.uint8]) -> Integers:
    """How many edges are not above each value: it is in the set if they are odd.

    numpy ignores zeros at a string's end, which are all that tells a value from the edge just past
    it. So a value ends in 1 here, and such an edge in 2.
    """
    count, width = values.shape
    bare = [edge[1:] for edge in ranges.edges if edge < NULL]
    edges = [edge[:width] + b"\2" * (len(edge) > width) for edge in bare]
    marked = strings(values, np.ones((count, 1), np.uint8))
    return np.searchsorted(np.array(edges, marked.dtype), marked)


def _levels_below(parents: Nodes) -> Integers:
    return _with_lower(children_of(parents["id"]), _LEVELS_AHEAD)


def _with_lower(ids: Integers, levels: int) -> Integers:
    """These ids as the first of at least so many levels."""
    found = level = ids
    while len(inner := level[height_of(level) > 0]):
        if (levels := levels - 1) < 1 and len(found) + 2 * len(inner) > _NODES_AHEAD:
            break
        found = np.concatenate([found, level := children_of(inner)])
    return found
