"""Answering the wrapper's requests for the rows of a reference table."""

from collections.abc import Callable, Generator, Mapping

import numpy as np
import pyarrow as pa
from psycopg.postgres import types

from pgbulla.manifest.state import Manifest
from pgbulla.model.contents import Contents
from pgbulla.postgres.batches import Batch, EncodedColumn
from pgbulla.postgres.channel import Parts
from pgbulla.query.plan.tree import Step
from pgbulla.query.plan.values import Values
from pgbulla.query.relations.mirror import Twin
from pgbulla.query.relations.state import Relations
from pgbulla.query.scans.samples import LocalDraw, asked_of
from pgbulla.read.session import Snapshot
from pgbulla.verify.verdict import ReferenceVerdict

_BATCH_ROWS = 1 << 16
# The usual types of keys and names, which PostgreSQL is spared from parsing for each query.
_NATIVE = {
    types["int2"].oid: pa.int16(),
    types["int4"].oid: pa.int32(),
    types["int8"].oid: pa.int64(),
    types["float8"].oid: pa.float64(),
    types["text"].oid: pa.string(),
    types["varchar"].oid: pa.string(),
}


class ReferenceReading:
    """All that one statement reads of reference tables. `twins` is the mirror's.

    Each is read when the statement is planned, so whether it is read follows from no value.
    """

    def __init__(self, relations: Relations, manifest: Manifest, twins: Mapping[int, Twin]) -> None:
        self._relations, self._manifest, self._twins = relations, manifest, twins
        self._read: dict[int, Contents] = {}
        self.verdicts: list[ReferenceVerdict] = []

    def __contains__(self, oid: int) -> bool:
        return oid in self._twins

    def contents(self, oid: int, begin: Callable[[], Snapshot]) -> Contents:
        if oid not in self._read:
            relations, name = self._relations, self._twins[oid].name
            self._read[oid] = relations.contents(name, self._manifest, begin)
            self.verdicts.append(verdict := relations.verdict(name, self._manifest))
            relations.shown |= verdict.uncommitted
        return self._read[oid]

    def feed(self, step: Step, values: Values, begin: Callable[[], Snapshot]) -> "ReferenceFeed":
        oids = self._twins[step.table].types
        return ReferenceFeed(step, values, oids, self.contents(step.table, begin))


class ReferenceFeed:
    """`oids` has the type of each column."""

    def __init__(self, step: Step, values: Values, oids: list[int], contents: Contents) -> None:
        self._step, self._values, self.watched = step, values, step.more
        self._oids, self._contents, self._draw = oids, contents, LocalDraw()

    def batches(self) -> Generator[Parts, None, None]:
        contents, numbers = self._contents, self._step.columns
        if self._step.sampling:
            asked = asked_of(self._step, self._values)
            kept = self._draw.keeps(asked, 0, np.arange(len(contents)))
            contents = contents.at(np.flatnonzero(kept))
        read = [at for at in range(len(self._oids)) if at + 1 in numbers or 0 in numbers]
        batch = Batch(count := len(contents), [self._encoded(contents, at) for at in read])
        for start in range(0, count, _BATCH_ROWS):
            end = min(start + _BATCH_ROWS, count)
            yield batch.between(start, end, last=end == count)

    def _encoded(self, contents: Contents, at: int) -> EncodedColumn:
        if (place := (at, oid := self._oids[at])) not in contents.encoded:
            array = contents.columns[at].cast(_NATIVE.get(oid, pa.string()))
            contents.encoded[place] = EncodedColumn(at, oid, array, parsed=oid not in _NATIVE)
        encoded: EncodedColumn = contents.encoded[place]
        return encoded
