"""Covering a window with summaries, and reading as rows only the epochs that an edge cuts.

The walk stops at a node that lies wholly in the window and in one bucket, and opens every other
that touches the window. The nodes that it ends with hold each epoch once. So the summaries of the
whole ones, with the records of the rest, add up each record of the window exactly once.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from pgbulla.core.history import Integers, Mask, Nodes, pick, sum_up
from pgbulla.core.layout import Layout
from pgbulla.core.rows import Rows, fold_rows, fold_summaries
from pgbulla.model.schema import Column
from pgbulla.verify.history import History
from pgbulla.verify.totals import Groups as Groups
from pgbulla.verify.totals import has_totals, totals_of
from pgbulla.verify.window import Window

_GATHERED_ROWS = 1 << 15


class Classifier(Protocol):
    def classes(self, times: Integers) -> Integers:
        """Numbers that are equal for times in one bucket. They hold for this call only."""

    def in_one(self, first: Integers, last: Integers) -> Mask:
        """Whether all times from first to last are in one bucket."""


def partial_aggregates(
    history: History,
    window: Window,
    columns: Collection[Column],
    buckets: Classifier,
    span: int | None = None,
    counted: Collection[Column] = (),
) -> Iterator[Groups]:
    """The server sends ahead the children of the nodes that last `span`.

    Of the `counted` columns only the count is wanted, which every summary has.
    """
    layout, usable = history.table.layout, [np.empty(0, np.int64)]
    summed = [column for column in columns if column not in counted]
    if not sum_up(layout, pick(history.roots, window.touches(history.roots)), summed).all():
        span = 0

    def must_open(nodes: Nodes) -> Mask:
        touched = window.touches(nodes)
        whole = touched & window.holds(nodes)
        whole &= has_totals(history, nodes, columns, summed)
        whole[whole] = buckets.in_one(nodes["min_time"][whole], nodes["max_time"][whole])
        usable.append(nodes["id"][whole])
        return touched & ~whole

    nodes = history.walk(window, span).refine(history.roots, must_open)
    nodes = pick(nodes, window.touches(nodes))
    whole = np.isin(nodes["id"], np.concatenate(usable))
    devices, counts, first, last, summaries = totals_of(
        history, pick(nodes, whole), columns, summed
    )
    groups, places = _group(
        devices, buckets.classes(first), counts, first, last, layout.summary_size
    )
    if columns:
        fold_summaries(groups.summaries, places, layout, summaries)
    yield groups
    if not whole.all():
        for rows in gathered(history.rows(pick(nodes, ~whole), columns, window)):
            yield folded(layout, rows, buckets)


def gathered(batches: Iterable[Rows]) -> Iterator[Rows]:
    """In fewer batches, since each costs a question to the classifier and much else besides."""
    held, count = [], 0
    for rows in batches:
        held.append(rows)
        count += len(rows)
        if count >= _GATHERED_ROWS:
            yield Rows.join(held)
            held, count = [], 0
    if held:
        yield Rows.join(held)


def folded(layout: Layout, rows: Rows, buckets: Classifier) -> Groups:
    """In the order of the rows."""
    ones, classes = np.ones(len(rows), np.int64), buckets.classes(rows.times)
    groups, places = _group(
        rows.devices, classes, ones, rows.times, rows.times, layout.summary_size
    )
    fold_rows(groups.summaries, places, layout, rows)
    return groups


def _group(
    devices: Integers, classes: Integers, rows: Integers, first: Integers, last: Integers, size: int
) -> tuple[Groups, Integers]:
    """Makes a group of each run with one device and class, and gives each item's group."""
    changes: NDArray[np.bool_] = np.ones(len(devices), np.bool_)
    changes[1:] = (devices[1:] != devices[:-1]) | (classes[1:] != classes[:-1])
    starts = np.flatnonzero(changes)
    groups = Groups(
        devices[starts].astype(np.int64),
        np.add.reduceat(rows, starts),
        np.minimum.reduceat(first, starts),
        np.maximum.reduceat(last, starts),
        np.zeros((len(starts), size), np.uint8),
    )
    return groups, np.cumsum(changes) - 1
