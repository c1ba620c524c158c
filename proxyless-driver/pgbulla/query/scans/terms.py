"""The plans of the levels `authentic` and `none`, in which the server works on terms."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pgbulla.core.rows import Rows
from pgbulla.core.terms import Total
from pgbulla.errors import VerificationError
from pgbulla.keyring.exposure import exposure
from pgbulla.manifest.state import Table
from pgbulla.model.schema import Column
from pgbulla.model.terms import sortable
from pgbulla.model.terms.declare import Term
from pgbulla.model.terms.filters import Filter, Within, join, tests
from pgbulla.model.terms.ranges import Ranges, after, key_of, time_key
from pgbulla.model.terms.requests import Binned, Request, Truncated, terms_used
from pgbulla.model.types import MAX_PRECISION
from pgbulla.query.plan.grouping import StandIns
from pgbulla.query.plan.scope import Scope
from pgbulla.query.plan.source import Source
from pgbulla.query.scans.records import VerifiedScan
from pgbulla.read.search import Groups, Join, TermReader
from pgbulla.read.session import Session
from pgbulla.verify.authentic import TooMany
from pgbulla.verify.history import History, Tally
from pgbulla.verify.verdict import counted
from pgbulla.verify.window import ALL_TIME

_REPEATED_AT_ONCE = 1 << 16


class ByTerms(VerifiedScan):
    """If terms turn out not to help, it becomes the verified scan that it stands in for."""

    def __init__(
        self,
        source: Source,
        session: Session,
        request: Request,
        joins: Sequence[Join] = (),
        stand_ins: StandIns | None = None,
    ) -> None:
        super().__init__(source)
        self._session, self._request, self._joins = session, request, joins
        self.stand_ins = stand_ins
        self.name = f"{'groups' if request.grouping else 'top rows' if request.top else 'rows'}"
        self.name += " by terms"
        tagged = all(is_tagged(session, self.table, term) for _, term in request.sums)
        self.level = "authentic" if tagged else "none"

    def rows(self, history: History, scope: Scope) -> Iterator[Rows]:
        if history.dry:
            return iter(())
        filter = join(True, [self._request.filter, *scoped(self.table, scope)])
        request = replace(self._request, filter=filter)
        try:
            reader = TermReader(self._session, history, request, self._joins, self.columns)
            if not request.grouping:
                return self.in_order([reader.rows()])
            found = self._stand_ins(reader.groups(request.grouping), request.grouping.repeated)
            return self.in_order(list(found)) if self.source.step.ordered else found
        except VerificationError as error:
            error.table = error.table or self.table.name
            raise
        except TooMany:
            history.note_by_terms(False)
            self.name, self.level = VerifiedScan.name, VerifiedScan.level
            return (self._weighted(rows, 1) for rows in super().rows(history, scope))

    def _stand_ins(self, found: Groups, repeated: bool) -> Iterator[Rows]:
        yield self._weighted(found.samples, found.counts, found.totals)
        yield self._weighted(found.plain, 1)
        for rows in found.extremes:
            yield self._weighted(rows, 0)
        # Copies that count for nothing, until there is a row for each record.
        ends = np.cumsum(np.array(found.counts if repeated else [], np.int64) - 1)
        for start in range(0, ends[-1] if len(ends) else 0, _REPEATED_AT_ONCE):
            copies = np.arange(start, min(start + _REPEATED_AT_ONCE, ends[-1]))
            yield self._weighted(found.samples.take(np.searchsorted(ends, copies, "right")), 0)

    def _weighted(
        self,
        rows: Rows,
        counts: Sequence[int] | int,
        totals: Mapping[Column, Sequence[Total]] | None = None,
    ) -> Rows:
        """Each record stands for a count of rows. A column without totals adds its value."""
        weights, values = pa.array(np.full(len(rows), counts, np.int64)), dict(rows.values)
        for part in self.stand_ins.parts if self.stand_ins else ():
            if not (column := part.of):
                values[part.column] = weights
                continue
            given = (totals or {}).get(column)
            if given is None:
                number = pc.if_else(rows.values[column].is_valid(), weights, 0)
            else:
                number = pa.array([total.values for total in given], pa.int64())
            if part.kind == "count":
                values[part.column] = number
                continue
            type = pa.decimal128(MAX_PRECISION, scale := column.type.scale)
            sums = rows.values[column].cast(type)
            if given is not None:
                sums = pa.array([Decimal(f"{total.sum}e-{scale}") for total in given], type)
            sums = pc.if_else(pc.greater(number, 0), sums, None)
            values[part.column] = sums if part.kind == "sum" else sums.cast(pa.int64())
        return replace(rows, values=values)

    def claims(self, tally: Tally, scope: Scope, dry: bool) -> Iterator[str]:
        if self.level == "complete":
            yield "Not by terms: they would find too many records"
            yield from super().claims(tally, scope, dry)
            return
        request, grouping = self._request, self._request.grouping
        terms = [*terms_used(self.table.terms, request), *(join.term for join in self._joins)]
        yield f"Terms: {'; '.join(map(str, dict.fromkeys(terms)))}"
        if not dry:
            yield f"Records read: {tally.records:,}"
            yield f"Proof size: {counted(tally.prover.proof_bytes, 'byte')}"
        proves = "each record is genuine, comes once and passes the filter"
        if self.level == "none":
            proves = "nothing of the sums"
        elif grouping and grouping.counted:
            proves = "each count and sum is of genuine records, each counted once"
        trusted = ", and each row's filter and group" if grouping else ""
        yield f"Proves: {self.level}; {proves}"
        if (exposure(self._session.keyring, self.table).records >= 0).any():
            yield "Reads whole sealed epochs for: records whose keys a grantee or old board has"
        yield f"Trusts the server for: that no record is left out{trusted}"
        yield f"Server learns: {', '.join(dict.fromkeys(self._shown()))}"
        for term in dict.fromkeys(terms):
            if term.reveals:
                yield f"Server knows already, of {term.column.name}: {term.reveals}"

    def _shown(self) -> Iterator[str]:
        yield from ("these devices", "this window", "which records match")
        for test in tests(self._request.filter):
            if test.column in self.table.schema.payload:
                listed = test.values.points is not None or (~test.values).points is not None
                what = "tokens" if listed else "ranks"
                yield f"the {what} of the constants compared with {test.column.name}"
        if grouping := self._request.grouping:
            yield "the tokens and tests that the groups are made by"
            if any(isinstance(key, Truncated | Binned) for key in grouping.keys):
                yield "the time buckets"
        yield from ["the direction and the limit"] if self._request.top else ()
        yield from ["the join"] if self._joins else ()


def is_tagged(session: Session, table: Table, term: Term) -> bool:
    """Whether its sums have a tag that no grantee can make."""
    return term.scheme == "padded" and exposure(session.keyring, table).table < term.generation


def scoped(table: Table, scope: Scope) -> Iterator[Filter]:
    if scope.devices is not None and len(scope.devices) < len(table.roster):
        numbers = pa.array(sorted(scope.devices), pa.int64())
        values = sortable.encode(table.device_values.take(numbers), table.schema.device.type)
        keys = map(key_of, values.to_pylist())
        yield Within(
            table.schema.device, Ranges.union(*(Ranges((key, after(key))) for key in keys))
        )
    if scope.window != ALL_TIME:
        first, last = map(time_key, scope.window)
        yield Within(table.schema.time, Ranges.between(first, after(last)))
