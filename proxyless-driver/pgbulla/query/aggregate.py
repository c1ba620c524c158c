"""Covering a window with summaries, and reading as rows only the epochs that an edge cuts."""

from collections.abc import Collection, Iterator

import numpy as np
from numpy.typing import NDArray

from pgbulla.core.history import Integers, Mask, Nodes, pick
from pgbulla.core.rows import fold_rows, fold_summaries
from pgbulla.model.schema import Column
from pgbulla.query.evaluate.partials import Classifier, Groups
from pgbulla.read.history import History, Window


def partial_aggregates(
    history: History, window: Window, columns: Collection[Column], classifier: Classifier
) -> Iterator[Groups]:
    layout, usable = history.table.layout, [np.empty(0, np.int64)]

    def must_open(nodes: Nodes) -> Mask:
        touched = window.touches(nodes)
        whole = touched & window.holds(nodes)
        if columns:
            whole &= (nodes["summary_size"] > 0) & history.opens(nodes)
        whole[whole] = classifier.in_one_bucket(nodes["min_time"][whole], nodes["max_time"][whole])
        usable.append(nodes["id"][whole])
        return touched & ~whole

    nodes = history.walk(window, classifier.span).refine(history.roots, must_open)
    nodes = pick(nodes, window.touches(nodes))
    whole = np.isin(nodes["id"], np.concatenate(usable))
    inside, size = pick(nodes, whole), layout.summary_size
    first, last = inside["min_time"], inside["max_time"]
    groups, places = _group(
        inside["device"], classifier.classes(first), inside["rows"], first, last, size
    )
    history.paths.summarised(inside)
    if columns:
        fold_summaries(groups.summaries, places, layout, history.parts(inside, "summary"))
    yield groups
    if whole.all():
        return
    for rows in history.rows(pick(nodes, ~whole), columns, window):
        ones, classes = np.ones(len(rows), np.int64), classifier.classes(rows.times)
        groups, places = _group(rows.devices, classes, ones, rows.times, rows.times, size)
        fold_rows(groups.summaries, places, layout, rows)
        yield groups


def _group(
    devices: Integers, classes: Integers, rows: Integers, first: Integers, last: Integers, size: int
) -> tuple[Groups, Integers]:
    """Makes a group of each run with one device and class, and gives each item's group."""
    changes: NDArray[np.bool_] = np.ones(len(devices), np.bool_)
    changes[1:] = (devices[1:] != devices[:-1]) | (classes[1:] != classes[:-1])
    starts = np.flatnonzero(changes)
    groups = Groups(
        devices[starts],
        np.add.reduceat(rows, starts),
        np.minimum.reduceat(first, starts),
        np.maximum.reduceat(last, starts),
        np.zeros((len(starts), size), np.uint8),
    )
    return groups, np.cumsum(changes) - 1
