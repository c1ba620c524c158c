"""Answering the wrapper's requests for the rows of one scan."""

from collections.abc import Callable, Generator, Sequence
from itertools import accumulate
from typing import Protocol

import numpy as np
import pyarrow as pa

from pgbulla.core.history import Integers, Mask
from pgbulla.core.rows import Rows
from pgbulla.model.schema import Column
from pgbulla.postgres.batches import Batch, EncodedColumn
from pgbulla.postgres.channel import Parts
from pgbulla.query.plan.parameters import Parameters
from pgbulla.query.plan.scope import Scope, hull
from pgbulla.query.plan.top import runs_for_every_row
from pgbulla.query.plan.tree import Expression, Step
from pgbulla.query.plan.values import Values
from pgbulla.query.reading import Reading
from pgbulla.query.repeats import Repeats
from pgbulla.query.row_ids import RowIds, with_ids
from pgbulla.query.scans.choice import Chosen
from pgbulla.query.scans.samples import LocalDraw, asked_of

_ORDINARY_ROWS = 1 << 16


class Feed(Protocol):
    """A request comes with the present values of `watched`."""

    @property
    def watched(self) -> Sequence[Expression]: ...

    def batches(self) -> Generator[Parts, None, None]: ...


class TableFeed:
    """`own` are the transaction's uncommitted rows.

    If `collected` is made a list, and the scope settles every condition, the rows go there instead.
    With `row_ids`, each row has its id too.
    """

    def __init__(
        self,
        chosen: Chosen,
        reading: Reading,
        parameters: Parameters,
        own: Sequence[pa.RecordBatch],
    ) -> None:
        self.chosen, self.scan, self.reading = chosen, chosen.scan, reading
        self.watched, self._own, self._parameters = chosen.watched, own, parameters
        self._source, self._table = self.scan.source, self.scan.table
        self.collected: list[pa.RecordBatch] | None = None
        self.row_ids: RowIds | None = None
        self._draw = LocalDraw() if chosen.draws else None
        used = {number for each in chosen.narrowing.watched for number in each.parameters}
        self.secret = bool(used & parameters.secret)
        self._runs: set[Scope] = set()
        self.repeats = None
        if parameters.is_rescanned(self._source.step) and not self._draw:
            # What a sample holds, or terms find, is fixed for the statement.
            whole = (
                self.secret
                or self.scan.level != "complete"
                or bool(self._table.budget or self._source.step.sampling)
            )
            self.repeats = Repeats(
                self.scan, reading, self._encode, self._widest, whole, self._all_come
            )

    def batches(self) -> Generator[Parts, None, None]:
        # A batch of held rows may say that it is the last.
        for batch, start in zip(
            self._own, accumulate(map(len, self._own), initial=0), strict=False
        ):
            places = np.arange(len(batch))
            batch = batch.filter(self._keeps(-1, places)) if self._draw else batch
            schema = self._table.schema
            arrays = zip(schema.columns, schema.widen(batch).columns, strict=True)
            encoded = self._batch(len(batch), dict(arrays))
            yield (with_ids(encoded, start + places) if self.row_ids else encoded).whole()
        if self.repeats:
            scope = self.chosen.narrowing.scope()
            self._runs.add(self._widest() if self.secret else scope)
            yield from self.repeats.rows(scope)
            return
        self._runs.add(scope := self._widest())
        history = self.reading.history(scope)
        if self._own or not scope.exact or scope.loose or scope.keys is not None:
            self.collected = None
        for rows in self.scan.rows(history, scope):
            if self.collected is not None:
                self.collected.append(history.as_arrow(rows, self._source.columns))
            elif rows := rows.where(self._keeps(rows.devices, rows.seqs)) if self._draw else rows:
                yield self._encode(rows).whole()

    @property
    def scope(self) -> Scope | None:
        """Around all its runs so far."""
        runs = [*self._runs, *(self.repeats.unasked if self.repeats else ())]
        return hull(runs) if runs else None

    def count(self) -> None:
        """For EXPLAIN: goes through the plan without reading records, or knowing any parameter."""
        scope = self.chosen.narrowing.by_constants()
        history = self.reading.history(scope)
        history.dry = True
        self._runs.add(scope)
        for _ in self.scan.rows(history, scope):
            pass

    def feeding_loop(self) -> Step | None:
        """The join whose outer side gives all that varies between runs, if that is no secret."""
        parameters, narrowing = self._parameters, self.chosen.narrowing
        varying = {n for each in self.watched for n in each.parameters} & parameters.varying
        if not (self.repeats and varying) or self.secret or narrowing.probes_with_parameters:
            return None
        for step, input in self._source.step.above:
            if input and varying.issubset(step.passes) and step.inputs[0].repeatable:
                return step
        return None

    def _all_come(self) -> bool:
        """Uncommitted rows come first in each run, so then the wrapper must ask for each."""
        loop = self.feeding_loop()
        return bool(loop and not self._own and runs_for_every_row(self._source.step, loop))

    def _widest(self) -> Scope:
        return self.chosen.narrowing.scope(self._parameters.secret | self._parameters.varying)

    def _keeps(self, devices: Integers | int, places: Integers) -> Mask:
        assert self._draw
        return self._draw.keeps(asked_of(self._source.step, self._source.values), devices, places)

    def _encode(self, rows: Rows) -> Batch:
        schema, arrays = self._table.schema, dict(rows.values)
        arrays[schema.time] = pa.array(rows.times)
        if schema.device in self._source.columns or self._source.parsed:
            arrays[schema.device] = self._table.device_values.take(rows.devices)
        batch, ids = self._batch(len(rows), arrays), self.row_ids
        return with_ids(batch, ids.of(rows, self.reading.tally.heads)) if ids else batch

    def _batch(self, count: int, arrays: dict[Column, pa.Array]) -> Batch:
        """A stand-in's parts come after the table's columns."""
        parts = [part.column for part in self.scan.stand_ins.parts] if self.scan.stand_ins else []
        schema, read = self._table.schema, {*self._source.columns, *parts}
        places = list(enumerate([*schema.columns, *parts]))
        if self._source.parsed:
            # The wrapper names a record with a bad value by the first two columns that it gets.
            read |= (first := {schema.device, schema.time})
            places.sort(key=lambda place: place[1] not in first)
        return Batch(
            count,
            [
                EncodedColumn(index, column.type.oid, array, _is_text(column, array))
                for index, column in places
                if count and column in read and (array := arrays.get(column)) is not None
            ],
        )


def _is_text(column: Column, array: pa.Array) -> bool:
    return column.type.exact and pa.types.is_string(array.type)


class OrdinaryFeed:
    """`read` gives the text of each column of a table, and `types` has its OID."""

    def __init__(
        self, step: Step, values: Values, types: Sequence[int], read: Callable[[], list[pa.Array]]
    ) -> None:
        self._step, self._values, self.watched = step, values, step.more
        self._types, self._read, self._draw = types, read, LocalDraw()

    def batches(self) -> Generator[Parts, None, None]:
        texts, numbers = self._read(), self._step.columns
        if self._step.sampling:
            asked = asked_of(self._step, self._values)
            kept = self._draw.keeps(asked, 0, np.arange(len(texts[0])))
            texts = [column.filter(kept) for column in texts]
        columns = [
            EncodedColumn(index, type, array, parsed=True)
            for index, (type, array) in enumerate(zip(self._types, texts, strict=True))
            if index + 1 in numbers or 0 in numbers
        ]
        batch = Batch(count := len(texts[0]), columns)
        for start in range(0, count, _ORDINARY_ROWS):
            end = min(start + _ORDINARY_ROWS, count)
            yield batch.between(start, end, last=end == count)
