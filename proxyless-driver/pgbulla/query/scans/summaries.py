"""The plan that answers an aggregation from the signed summaries of the history tree."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pgbulla.core.floats import FloatTotals
from pgbulla.core.history import Mask, pick
from pgbulla.core.rows import Rows
from pgbulla.errors import InternalError
from pgbulla.model.types import MAX_PRECISION, Family
from pgbulla.query.plan.buckets import Buckets
from pgbulla.query.plan.grouping import Part, StandIns
from pgbulla.query.plan.scope import Scope
from pgbulla.query.plan.source import Source
from pgbulla.query.scans.records import VerifiedScan
from pgbulla.verify.history import History, Tally
from pgbulla.verify.rounds import ThinnedError
from pgbulla.verify.summaries import Groups, folded, gathered, partial_aggregates


class Summaries(VerifiedScan):
    """Where summaries cannot serve after all, it adds up the records that `otherwise` reads."""

    name = "summaries"

    def __init__(
        self, source: Source, stand_ins: StandIns, buckets: Buckets, otherwise: VerifiedScan
    ) -> None:
        super().__init__(source)
        self.stand_ins, self._parts, self._buckets = stand_ins, stand_ins.parts, buckets
        self._otherwise = otherwise
        self._span: int | None = None

    def rows(self, history: History, scope: Scope) -> Iterator[Rows]:
        window = scope.window
        if len(roots := pick(history.roots, window.touches(history.roots))):
            first = max(int(roots["min_time"].min()), window.first)
            last = min(int(roots["max_time"].max()), window.last)
            self._span = self._buckets.span(first, last, self.table.schema.epoch)
        if self._span != 0:
            hint = self._span and self._span // 2
            summed = {part.of for part in self._parts if part.kind != "count"}
            counted = [column for column in self.columns if column not in summed]
            found = partial_aggregates(history, window, self.columns, self._buckets, hint, counted)
            if not (self.table.budget or self.source.step.ordered):
                return map(self._as_rows, found)
            try:
                return self.in_order(list(map(self._as_rows, found)))
            except ThinnedError:
                pass  # Exact summaries are never mixed with sampled edges.
        return self._from_records(history, scope)

    def reads_little(self, scope: Scope) -> bool:
        return True

    def _from_records(self, history: History, scope: Scope) -> Iterator[Rows]:
        batches = self._otherwise.rows(history, scope)
        for rows in batches if self._otherwise.stops else gathered(batches):
            self.name, self.sampled = self._otherwise.name, self._otherwise.sampled
            self.steerable = self._otherwise.steerable
            yield self._as_rows(folded(self.table.layout, rows, self._buckets))

    def _as_rows(self, groups: Groups) -> Rows:
        values = {part.column: self._values(groups, part) for part in self._parts}
        return Rows(groups.devices, np.zeros_like(groups.devices), groups.first_times, values)

    def _values(self, groups: Groups, part: Part) -> pa.Array:
        layout, kind, column = self.table.layout, part.kind, part.of
        if not column:
            return pa.array(groups.rows)
        if column is layout.schema.time:
            return pa.array(groups.first_times if kind == "min" else groups.last_times)

        def field(name: str) -> NDArray[np.uint8]:
            return np.ascontiguousarray(groups.summaries[:, layout.summary_field(column, name)])

        if column in layout.floats and kind != "count":
            return _floats(FloatTotals(layout, column, groups.summaries), kind)
        counts = field("count").view(np.int64).ravel()
        if kind == "count":
            return pa.array(counts)
        scale, type = column.type.scale * (2 if kind == "squares" else 1), part.column.type
        numbers = _decimals(field("sum" if kind == "total" else kind), scale, counts > 0)
        return numbers if type.family is Family.DECIMAL else numbers.cast(type.arrow)

    def claims(self, tally: Tally, scope: Scope, dry: bool) -> Iterator[str]:
        if self.name == Summaries.name:
            return super().claims(tally, scope, dry)
        reason = (
            "the budget has thinned an edge" if self._span != 0 else "a bucket is under an epoch"
        )
        return iter([f"Not by summaries: {reason}", *self._otherwise.claims(tally, scope, dry)])

    @property
    def proves(self) -> str:
        return "signed summaries and edge epochs cover the window's sealed records, each once"

    def shows(self, scope: Scope) -> str:
        return ", so the edges of any buckets" * bool(self._buckets.keys and self._span)


def _floats(totals: FloatTotals, kind: str) -> pa.Array:
    if not totals.known.all():
        raise InternalError("the plan would use a summary that only counts its floats")
    valid = np.packbits(totals.counts > 0, bitorder="little")
    if kind == "moments":
        type, moments = pa.binary(), totals.moments()
        data = [np.arange(len(moments) + 1, dtype=np.int32) * 3 * moments.itemsize, moments]
    else:
        extremes = totals.extreme(kind)
        type, data = pa.from_numpy_dtype(extremes.dtype), [extremes]
    return pa.Array.from_buffers(type, len(totals.counts), [*map(pa.py_buffer, [valid, *data])])


def _decimals(numbers: NDArray[np.uint8], scale: int, valid: Mask) -> pa.Array:
    """From a row of little-endian bytes for each. Those too wide for Arrow become text."""
    count, size = numbers.shape
    if size > 16:
        units = (int.from_bytes(number, "little", signed=True) for number in numbers)
        return pa.array([f"{each}e-{scale}" for each in units], pa.string(), ~valid)
    wide = np.repeat((numbers[:, -1:] >> 7) * 255, 16, axis=1)
    wide[:, :size] = numbers
    buffers = [pa.py_buffer(np.packbits(valid, bitorder="little")), pa.py_buffer(wide)]
    return pa.Array.from_buffers(pa.decimal128(MAX_PRECISION, scale), count, buffers)
