"""Recognising the aggregations that summaries can serve, and sorting times into their buckets.

A node of a history tree holds one device's records between two times. Its summary can stand in for
them if the query looks only at the device, and at rising expressions of the time that have the
same value at both ends.
"""

from collections.abc import Sequence

import numpy as np

from pgbulla.core.history import Integers, Mask
from pgbulla.query.plan.grouping import Aggregation, StandIns, is_blind, replacement
from pgbulla.query.plan.rising import Rising, at_times, changes_of, compared, rising
from pgbulla.query.plan.source import Source
from pgbulla.query.plan.tree import BOOLEAN, Expression

_PROBES = 64


class Buckets:
    """Stretches of time within which the query cannot tell one time from another."""

    def __init__(self, source: Source, keys: Sequence[Rising]) -> None:
        self._source, self.keys = source, keys

    def classes(self, times: Integers, keys: Sequence[Rising] | None = None) -> Integers:
        """Numbers that are equal for times in one stretch. They hold for this call only."""
        keys = self.keys if keys is None else keys
        if not keys or not len(times):
            return np.zeros(len(times), np.int64)
        ends = int(times.min()), int(times.max())
        points = np.unique(
            np.concatenate([times, *(changes_of(k.zone, *ends) for k in keys if k.zone)])
        )
        changes = np.zeros(len(points), np.bool_)
        for key in keys:
            results = at_times(self._source, key.expression, points)
            changes[1:] |= True if results is None else results[1:] != results[:-1]
            if key.cycle:
                changes[1:] |= np.diff(points) >= key.cycle
        return np.cumsum(changes, dtype=np.int64)[np.searchsorted(points, times)]

    def in_one(self, first: Integers, last: Integers) -> Mask:
        ends = self.classes(np.concatenate([first, last])).reshape(2, -1)
        return np.asarray(ends[0] == ends[1])

    def span(self, first: int, last: int, least: int) -> int | None:
        """About how long a stretch lasts between two times, or 0 if under `least`.

        None if there are only comparisons, which cut the time at a few places.
        """
        if not (keys := [key for key in self.keys if key.expression.type != BOOLEAN]):
            return None
        step = max((last - first) // _PROBES, least // 4)
        while True:
            times = np.minimum(last - step * np.arange(_PROBES), last).clip(first)
            edges = len(np.unique(self.classes(times, keys))) - 1
            if edges < _PROBES // 2 or step <= least // 4:
                found = int(times[0] - times[-1]) // edges if edges else None
                return found if found is None or 5 * found >= 4 * least else 0
            step = max(step // 16, least // 4)


def by_summaries(source: Source, aggregation: Aggregation) -> tuple[StandIns, Buckets] | str:
    """If summaries cannot serve, the reason."""
    replacements, tested = {}, [*source.step.conditions, *aggregation.expressions]
    for call in aggregation.calls:
        tested += call.filter
        if found := replacement(source, call):
            replacements[call.id] = found
        elif is_blind(call):
            tested += [*call.args, *call.direct]
        else:
            return f"they do not hold this {call.name or 'aggregate'}()"
    keys: dict[int, Rising] = {}
    if not all(_add_keys(source, expression, keys) for expression in tested):
        return "the query tells records apart by more than their device and a bucket of time"
    return StandIns(aggregation, replacements), Buckets(source, list(keys.values()))


def _add_keys(source: Source, expression: Expression, keys: dict[int, Rising]) -> bool:
    """Adds those with which the expression is the same for a device's records in a stretch."""
    if not source.reads(expression) or source.column(expression) is source.table.schema.device:
        return True
    if expression.kind == "column":
        return False
    found = rising(source, expression)
    for side, operator, constant in expression.sides() if expression.kind == "call" else ():
        if operator not in ("=", "<>") and (below := compared(source, side, constant)):
            found = below._replace(expression=expression)
    if found and not found.shifted:
        keys[expression.id] = found
        return True
    return all(_add_keys(source, arg, keys) for arg in expression.args)
