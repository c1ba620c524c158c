"""The count, times and summary of the records below a node: as signed, or else as corrected.

For a node with corrections, it goes down to the subtrees that have none, and reads the corrected
epochs. That is slow, so the session remembers the result, under the node's hash and its patches'.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgbulla.core.history import Integers, Mask, Nodes, pick, sum_up
from pgbulla.core.rows import Rows, fold_rows, fold_summaries
from pgbulla.model.schema import MAX_TIME, MIN_TIME, Column
from pgbulla.verify.corrected import CorrectedHistory
from pgbulla.verify.history import History


class Groups(NamedTuple):
    """Each group is of one device, and lies in one bucket."""

    devices: Integers
    rows: Integers
    first_times: Integers
    last_times: Integers
    summaries: NDArray[np.uint8]


def has_totals(
    history: History, nodes: Nodes, columns: Collection[Column], summed: Collection[Column]
) -> Mask:
    """Whether totals_of() takes each node. `summed` are the columns that are more than counted."""
    if not columns:
        return np.ones(len(nodes), np.bool_)
    signed = _has_summary(history, nodes, summed)
    return signed | history.corrected(nodes) if isinstance(history, CorrectedHistory) else signed


def totals_of(
    history: History, nodes: Nodes, columns: Collection[Column], summed: Collection[Column]
) -> Groups:
    """A group for each of these sorted nodes that has records left, in their order."""
    if not isinstance(history, CorrectedHistory) or not (changed := history.corrected(nodes)).any():
        return _as_signed(history, nodes, columns)
    totals = np.zeros(len(nodes), _shape(history))
    totals[changed] = _remembered(history, pick(nodes, changed), columns, summed)
    if not changed.all():
        signed = _as_signed(history, pick(nodes, ~changed), columns)
        for name, values in zip(("rows", "first", "last", "summary"), signed[1:], strict=True):
            totals[name][~changed] = values
    left = totals["rows"] > 0
    return Groups(
        nodes["device"][left],
        *(totals[name][left] for name in ("rows", "first", "last", "summary")),
    )


def _has_summary(history: History, nodes: Nodes, summed: Collection[Column]) -> Mask:
    opened = (nodes["summary_size"] > 0) & history.opens(nodes)
    return np.asarray(opened & sum_up(history.table.layout, nodes, summed))


def _as_signed(history: History, nodes: Nodes, columns: Collection[Column]) -> Groups:
    history.note_summarised(nodes)
    shape = len(nodes), history.table.layout.summary_size
    summaries = history.parts(nodes, "summary") if columns else np.zeros(shape, np.uint8)
    return Groups(nodes["device"], nodes["rows"], nodes["min_time"], nodes["max_time"], summaries)


def _shape(history: History) -> np.dtype[Any]:
    summary = "summary", "u1", (history.table.layout.summary_size,)
    return np.dtype([("rows", "i8"), ("first", "i8"), ("last", "i8"), summary])


def _remembered(
    history: CorrectedHistory, nodes: Nodes, columns: Collection[Column], summed: Collection[Column]
) -> NDArray[Any]:
    memory, shape = history.ledger.memory, _shape(history)
    asked = shape.itemsize, *(frozenset(c.id for c in each) for each in (columns, summed))
    names = [(version, asked) for version in history.ledger.versions(nodes)]
    found = [memory.known.get(name) for name in names]
    lacking = np.array([each is None for each in found], np.bool_)
    history.note_summarised(pick(nodes, ~lacking))
    if lacking.any():
        totals = _added_up(history, pick(nodes, lacking), columns, summed)
        for at, total in zip(np.flatnonzero(lacking).tolist(), totals, strict=True):
            found[at] = total.tobytes()
            if not history.dry:
                memory.keep(names[at], found[at], shape.itemsize)
    return np.frombuffer(b"".join(filter(None, found)), shape)


def _added_up(
    history: CorrectedHistory, nodes: Nodes, columns: Collection[Column], summed: Collection[Column]
) -> NDArray[Any]:
    layout, totals = history.table.layout, np.zeros(len(nodes), _shape(history))
    summaries = np.zeros((len(nodes), layout.summary_size), np.uint8)
    totals["first"], totals["last"] = MAX_TIME, MIN_TIME

    def unusable(some: Nodes) -> Mask:
        closed = ~_has_summary(history, some, summed) if columns else False
        return np.asarray((history.corrected(some) | closed) & (some["rows"] > 0))

    def owners(some: Nodes) -> Integers:
        return np.searchsorted(nodes["id"], some["id"])

    def count(places: Integers, rows: Integers | int, first: Integers, last: Integers) -> None:
        np.add.at(totals["rows"], places, rows)
        np.minimum.at(totals["first"], places, first)
        np.maximum.at(totals["last"], places, last)

    def add(places: Integers, rows: Rows) -> None:
        count(places, 1, rows.times, rows.times)
        fold_rows(summaries, places, layout, rows)

    below = history.walk().refine(nodes, unusable, history.ledger.ways_down)
    read, cells = unusable(below), history.ledger.are_cells(below)
    whole = pick(below, ~read & (below["rows"] > 0))
    signed = _as_signed(history, whole, columns)
    count(owners(whole), signed.rows, signed.first_times, signed.last_times)
    if columns:
        fold_summaries(summaries, owners(whole), layout, signed.summaries)
    for batch, rows in history.epochs(pick(below, read & ~cells), columns):
        add(owners(batch)[_leaves_of(rows, batch)], rows)
    if cells.any() and not history.dry:
        each = history.cell_rows(pick(below, cells), columns)
        add(np.repeat(owners(pick(below, cells)), list(map(len, each))), Rows.join(each))
    totals["summary"] = summaries
    return totals


def _leaves_of(rows: Rows, leaves: Nodes) -> Integers:
    """The place of each record's epoch among sorted leaves that have records."""
    seqs, ranks = np.unique(leaves["first_seq"], return_inverse=True)
    starts = leaves["device"].astype(np.int64) * len(seqs) + ranks
    places = rows.devices * len(seqs) + np.searchsorted(seqs, rows.seqs, "right") - 1
    return np.searchsorted(starts, places, "right") - 1
