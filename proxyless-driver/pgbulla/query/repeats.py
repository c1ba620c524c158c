"""Serving a scan that runs many times, as the inner side of a join or in a correlated subquery.

A request to the server for each run would be slow. If the runs followed from payload values, it
would also show those. So rows for many runs are fetched at once and held here:

- for the coming rows of a join's outer side, if the wrapper has told of them;
- for every possible run, once separate requests have cost as much as that would;
- for every possible run from the start, if the runs are secret or all alike.

If the coming runs are sure and their rows few, the wrapper gets those at once, and asks no more.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice, takewhile

import numpy as np

from pgbulla.core.history import Integers, Mask, Nodes
from pgbulla.core.rows import Rows
from pgbulla.postgres.batches import END, Batch
from pgbulla.postgres.channel import Parts
from pgbulla.query.plan.scope import Scope, hull
from pgbulla.query.reading import Reading
from pgbulla.query.scans.records import VerifiedScan
from pgbulla.verify.history import History
from pgbulla.verify.streams import time_sorted
from pgbulla.verify.window import ALL_TIME

# Rows that are held unless they must be. Past this, each run streams its own.
_MOST_HELD = 1_000_000
_MOST_WINDOWS = 256
# A run's trips to the server take about as long as reading this many records.
_REQUEST_ROWS = 20_000
_FIRST_ROWS, _MOST_ROWS = 64, 1 << 16


class _Held:
    """Rows by device, and then by time in the given direction."""

    def __init__(self, scan: VerifiedScan, parts: Sequence[Rows], encode: Callable[[Rows], Batch]):
        self._direction = scan.source.step.ordered or 1
        self._scan, self._encode, rows = scan, encode, Rows.join(parts)
        steps = np.diff(rows.devices), np.diff(rows.times) * self._direction
        if ((steps[0] < 0) | ((steps[0] == 0) & (steps[1] < 0))).any():
            rows = rows.take(np.lexsort([rows.times * self._direction, rows.devices]))
        self._rows, self._ranks = rows, rows.times * self._direction
        self._starts = np.searchsorted(rows.devices, np.arange(len(scan.table.roster) + 1)).tolist()

    @cached_property
    def _batch(self) -> Batch:
        return self._encode(self._rows)

    def select(self, scope: Scope) -> Iterator[Parts]:
        ranges = [each for each in self._ranges(scope) if each[0] < each[1]]
        if len(ranges) > 1:
            rows = self._rows.take(np.concatenate([np.arange(*each) for each in ranges]))
            if self._scan.source.step.ordered:
                rows = time_sorted(self._scan.table, rows, self._direction)
            return _growing(self._encode(rows), 0, len(rows), self._scan.stops)
        return _growing(self._batch, *ranges[0], self._scan.stops) if ranges else iter([END])

    def for_runs(self, scopes: Iterable[Scope]) -> tuple[Parts, int]:
        """For as many of the first scopes as have their rows together, and how many that is."""
        runs = []
        for scope in scopes if len(self._rows) <= _MOST_ROWS else ():
            if len(ranges := [each for each in self._ranges(scope) if each[0] < each[1]]) > 1:
                break
            runs.append(ranges[0] if ranges else (0, 0))
        return self._batch.for_runs(runs) if runs else END, len(runs)

    def _ranges(self, scope: Scope) -> Iterator[tuple[int, int]]:
        starts, whole = self._starts, scope.window == ALL_TIME
        if whole and scope.devices is None and not self._scan.source.step.ordered:
            yield 0, starts[-1]
            return
        low, high = sorted(end * self._direction for end in scope.window)
        for device in range(len(starts) - 1) if scope.devices is None else sorted(scope.devices):
            start, stop = starts[device : device + 2]
            if whole:
                yield start, stop
            elif start < stop and not scope.window.empty:
                first, end = self._ranks[start:stop].searchsorted((low, high + 1)).tolist()
                yield start + first, start + end


def _growing(batch: Batch, start: int, stop: int, lazily: bool) -> Iterator[Parts]:
    size = _FIRST_ROWS if lazily else _MOST_ROWS
    while start < stop:
        end = min(start + size, stop)
        yield batch.between(start, end, last=end == stop)
        start, size = end, min(8 * size, _MOST_ROWS)


class Repeats:
    """`widest` gives the scope of all possible runs. If `secret`, no other is shown the server.

    `all_come` says whether each expected run will be made.
    `unasked` are the runs whose rows went to the wrapper with those of the first.
    """

    def __init__(
        self,
        scan: VerifiedScan,
        reading: Reading,
        encode: Callable[[Rows], Batch],
        widest: Callable[[], Scope],
        secret: bool,
        all_come: Callable[[], bool],
    ) -> None:
        self._scan, self._reading, self._encode = scan, reading, encode
        self._widest, self._secret, self._all_come = widest, secret, all_come
        self._held: _Held | None = None
        self._held_for: Collection[Scope] | None = ()
        self._coming: dict[Scope, None] = {}
        self._sure: Sequence[Scope] = ()
        self._runs = self._spent = 0
        self.unasked: Sequence[Scope] = ()

    def expect(self, scopes: Sequence[Scope]) -> None:
        self._coming, self._sure = dict.fromkeys(scopes), scopes if self._all_come() else ()

    def rows(self, scope: Scope) -> Iterator[Parts]:
        self._runs += 1
        if self._held_for is not None and scope not in self._held_for:
            widest = self._widest()
            if self._secret or scope[:3] == widest[:3]:
                history = self._reading.history(widest)
                if self._runs == 1 and not self._fits(history, widest):
                    return self._streamed(history, widest)
                self._hold(self._scan.rows(history, widest), None)
            elif not (scope in self._coming and self._hold_coming(scope)):
                return self._alone(scope, widest)
        assert self._held
        self._reading.cover(scope)
        if self._runs == 1 and len(self._sure) > 1 and self._sure[0] == scope:
            held = self._held_for
            ready = takewhile(lambda each: held is None or each in held, self._sure)
            parts, count = self._held.for_runs(ready)
            self.unasked = self._sure[1:count] if count else ()
            for each in self.unasked:
                self._reading.cover(each)
            if count:
                return iter([parts])
        return self._held.select(scope)

    def _alone(self, scope: Scope, widest: Scope) -> Iterator[Parts]:
        self._spent += _REQUEST_ROWS
        if self._runs > 2 and not self._reading.is_limited:
            history = self._reading.ahead(widest)
            if self._spent >= self._cost(history, widest):
                if self._fits(history, widest):
                    self._hold(self._scan.rows(history, widest), None)
                    return self.rows(scope)
                self._spent = -self._spent * 1000
        return self._streamed(self._reading.history(scope), scope)

    def _streamed(self, history: History, scope: Scope) -> Iterator[Parts]:
        for rows in self._scan.rows(history, scope):
            self._spent += len(rows)
            yield self._encode(rows).whole()

    def _hold(self, batches: Iterator[Rows], scopes: Collection[Scope] | None) -> None:
        self._held = None
        none = np.empty(0, np.int64)
        parts = list(batches) or [Rows(none, none, none, {})]
        self._held, self._held_for = _Held(self._scan, parts, self._encode), scopes

    def _hold_coming(self, scope: Scope) -> bool:
        """Holds rows for this scope and those that come next, unless each is better read alone."""
        scan, coming = self._scan, list(self._coming)
        coming = coming[coming.index(scope) :]
        history = self._reading.ahead(around := hull(coming))
        if scan.reads_little(around):
            self._hold(scan.rows(history, around), set(coming))
            return True
        if scan.stops:
            return False
        if any(each.window != scope.window for each in coming):
            coming = coming[:_MOST_WINDOWS]
        wanted = scan.wanted(history, around)

        def subtrees(nodes: Nodes) -> Mask:
            mask = _touched(nodes, coming)
            if wanted.subtrees:
                mask[mask] = wanted.subtrees(nodes[mask])
            return mask

        alike = all(each[1:] == scope[1:] for each in coming)
        leaves = history.leaves(around.window, wanted.subtrees if alike else subtrees)
        while int(leaves["rows"].sum()) > _MOST_HELD:
            if not (coming := list(islice(coming, len(coming) // 2))):
                return False
            leaves = leaves[_touched(leaves, coming)]
        self._hold(history.rows(leaves, scan.columns, around.window), set(coming))
        return True

    def _cost(self, history: History, scope: Scope) -> float:
        """About how many records it would take, if each device's came evenly."""
        roots, (first, last) = history.roots, scope.window
        if self._scan.reads_little(scope):
            return float(np.sum(roots["rows"] >> roots["height"]))
        inside = np.minimum(roots["max_time"], last) - np.maximum(roots["min_time"], first) + 1
        return float(np.sum(roots["rows"] * (inside.clip(0) / _spans(roots))))

    def _fits(self, history: History, scope: Scope) -> bool:
        if self._scan.reads_little(scope) or self._scan.level != "complete":
            return True
        return bool(
            history.roots["rows"].sum() <= _MOST_HELD
            or history.leaves(scope.window)["rows"].sum() <= _MOST_HELD
        )


def _spans(nodes: Nodes) -> Integers:
    return np.asarray(np.maximum(nodes["max_time"] - nodes["min_time"], 0) + 1)


def _touched(nodes: Nodes, scopes: Sequence[Scope]) -> Mask:
    mask = np.zeros(len(nodes), np.bool_)
    for window in {scope.window for scope in scopes}:
        devices = hull([scope for scope in scopes if scope.window == window]).devices
        named = True if devices is None else np.isin(nodes["device"], list(devices))
        mask |= window.touches(nodes) & named
    return mask
