"""The plans of the levels `authentic` and `none`, in which the server works on terms."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import psycopg
import pyarrow as pa

from pgbulla.errors import VerificationError
from pgbulla.keyring.exposure import exposure
from pgbulla.manifest.state import Table
from pgbulla.model.terms import sortable
from pgbulla.model.terms.declare import SUMS, Term
from pgbulla.model.terms.filters import Filter, Within, join, tests
from pgbulla.model.terms.ranges import VALUES, Ranges, after, key_of, time_key
from pgbulla.model.terms.requests import Binned, Request, Truncated, terms_used
from pgbulla.query.evaluate.evaluator import Evaluator
from pgbulla.query.evaluate.groups import GroupTable
from pgbulla.query.evaluate.scope import Scope
from pgbulla.query.plan.expression import Expression
from pgbulla.query.plan.filters import FilterReader
from pgbulla.query.plan.grouping import GroupingReader, on_partials
from pgbulla.query.plan.scans import Scan, walk
from pgbulla.query.plan.statement import Params, Statement
from pgbulla.query.plan.terms import find_filter, find_partners, find_top
from pgbulla.query.plans import DirectScan, VerifiedScan
from pgbulla.read.history import ALL_TIME, History
from pgbulla.read.search import Join, TermReader, TooMany
from pgbulla.read.session import Session
from pgbulla.verify.verdict import counted


@dataclass(kw_only=True)
class ByTerms(VerifiedScan):
    """If terms turn out not to help, it becomes the verified scan that it stands in for."""

    session: Session
    request: Request
    joins: Sequence[Join] = field(default_factory=list)
    groups: GroupTable | None = None
    statement: Statement | None = None

    def __post_init__(self) -> None:
        grouping = self.request.grouping
        self.name = (
            f"{'groups' if grouping else 'top rows' if self.request.top else 'rows'} by terms"
        )
        tagged = all(_is_tagged(self.session, self.table, t) for _, t in self.request.sums)
        self.level = "authentic" if tagged else "none"

    def load(self, evaluator: Evaluator, history: History) -> int:
        if history.dry:
            return 0
        relation = self.emptied(evaluator)
        try:
            reader = TermReader(self.session, history, self.request, self.joins, self.columns)
            if not self.request.grouping:
                rows = history.as_arrow(reader.rows(), self.columns)
                return evaluator.load(relation, [rows])
            found = reader.groups(self.request.grouping)
        except VerificationError as error:
            error.table = error.table or self.table.name
            raise
        except TooMany:
            history.paths.by_terms(False)
            if self.groups:
                self.groups.abandon()
            self.name, self.level, self.statement = VerifiedScan.name, VerifiedScan.level, None
            return super().load(evaluator, history)
        samples, plain, *extremes = (
            history.as_arrow(rows, self.columns)
            for rows in (found.samples, found.plain, *found.extremes)
        )
        if not self.groups:
            return evaluator.load(relation, [samples, plain, *extremes])
        self.groups.add(samples, found.counts, found.totals)
        for weight, rows in [(1, plain), *((0, rows) for rows in extremes)]:
            if rows.num_rows:
                self.groups.add(rows, [weight] * rows.num_rows, {})
        if self.request.grouping.repeated:
            self.groups.repeat(self.columns)
        return 0

    def claims(self, history: History) -> Iterator[str]:
        """For EXPLAIN."""
        request, grouping = self.request, self.request.grouping
        terms = [*terms_used(self.table.terms, request), *(join.term for join in self.joins)]
        yield f"Terms: {'; '.join(map(str, dict.fromkeys(terms)))}"
        if not history.dry:
            yield f"Records read: {history.records_read:,}"
            yield f"Proof size: {counted(history.prover.proof_bytes, 'byte')}"
        proves = "each record is genuine, comes once and passes the filter"
        if self.level == "none":
            proves = "nothing of the sums"
        elif grouping and grouping.counted:
            proves = "each count and sum is of genuine records, each counted once"
        trusted = ", and each row's filter and group" if grouping else ""
        yield f"Proves: {self.level}; {proves}"
        if (exposure(self.session.keyring, self.table).records >= 0).any():
            yield "Reads whole sealed epochs for: records whose keys a grantee or old board has"
        yield f"Trusts the server for: that no record is left out{trusted}"
        learns = ["these devices", "this window", "which records match"]
        for test in tests(request.filter):
            if test.column in self.table.schema.payload:
                listed = test.values.points is not None or (~test.values).points is not None
                what = "tokens" if listed else "ranks"
                learns.append(f"the {what} of the constants compared with {test.column.name}")
        if grouping:
            learns.append("the tokens and tests that the groups are made by")
            learns += {
                "the time buckets" for key in grouping.keys if isinstance(key, Truncated | Binned)
            }
        learns += ["the direction and the limit"] * bool(request.top) + ["the join"] * bool(
            self.joins
        )
        yield f"Server learns: {', '.join(dict.fromkeys(learns))}"
        for term in dict.fromkeys(terms):
            if term.reveals:
                yield f"Server knows already, of {term.column.name}: {term.reveals}"


class TermPlanner:
    def __init__(
        self,
        session: Session,
        evaluator: Evaluator,
        statement: Statement,
        params: Params,
        level: str,
    ) -> None:
        self._session, self._evaluator = session, evaluator
        self._statement, self._params = statement, params
        self._level = level
        self._evaluate = cache(partial(_evaluate, evaluator))

    def improve(
        self, plans: list[VerifiedScan], scans: Sequence[Scan], alone: bool
    ) -> list[VerifiedScan]:
        """Replaces the scans that terms can narrow. Summaries and freshness proofs are kept."""
        readings: dict[Table, list[tuple[Scan, Filter, list[Expression]]]] = {}
        scopes = {plan.table: plan.scope for plan in plans if plan.table.terms}
        for scan in scans:
            if scope := scopes.get(scan.table):
                filter, residual = find_filter(self._filters(scan), scope.exact)
                filter = join(True, [filter, *_scoped(scan.table, scope)])
                readings.setdefault(scan.table, []).append((scan, filter, residual))
        filters = {id(scan): filter for each in readings.values() for scan, filter, _ in each}
        improved = []
        for plan in plans:
            better = None
            if plan.table in readings and type(plan) in (VerifiedScan, DirectScan):
                (scan, filter, residual), *more = readings[plan.table]
                if more:
                    filter = join(False, [filter, *(filter for _, filter, _ in more)])
                    better = self._plan(plan, Request(filter))
                elif partners := find_partners(scan, scans):
                    joins = [
                        Join(t, other.table, theirs, filters[id(other)])
                        for t, other, theirs in partners
                    ]
                    filter = join(True, [filter, *(Within(j.term.column, VALUES) for j in joins)])
                    better = self._plan(plan, Request(filter), joins=joins)
                else:
                    if len(scans) == 1 and alone:
                        better = self._grouped(plan, scan, filter, residual)
                    top = (
                        None
                        if residual
                        else find_top(self._filters(scan), self._statement, self._params)
                    )
                    better = better or self._plan(plan, Request(filter, top))
            improved.append(better or plan)
        return improved

    def _filters(self, scan: Scan) -> FilterReader:
        locale, catalog = self._session.manifest.locale, self._evaluator.catalog
        return FilterReader(scan, self._statement, catalog, locale, self._evaluate)

    def _plan(self, scan: VerifiedScan, request: Request, **more: Any) -> ByTerms | None:
        if not terms_used(scan.table.terms, request):
            return None
        return ByTerms(
            scan.table, scan.scope, scan.columns, session=self._session, request=request, **more
        )

    def _grouped(
        self, plan: VerifiedScan, scan: Scan, filter: Filter, residual: list[Expression]
    ) -> ByTerms | None:
        sums = [
            term
            for term in scan.table.terms
            if term.scheme in SUMS
            and (self._level == "none" or _is_tagged(self._session, scan.table, term))
        ]
        reader = GroupingReader(self._filters(scan), sums)
        if not (grouping := reader.read(residual)):
            return None
        better = self._plan(plan, Request(filter, grouping=grouping))
        if not better or not grouping.counted:
            return better
        better.statement = on_partials(self._statement, scan, reader.added, reader.counts_rows)
        better.groups = GroupTable(self._evaluator, scan.table, reader.added)
        try:
            nodes = walk(self._evaluator.explain(better.statement, self._params))
            again = [
                replace(scan, node=n, above=above) for n, above in nodes if "Relation Name" in n
            ]
        except (psycopg.ProgrammingError, psycopg.DataError):
            again = []
        if len(again) == 1 and again[0].node["Schema"].startswith("pg_temp"):
            check = GroupingReader(self._filters(again[0]), sums)
            replaced = check.read([]) and not (check.added or check.counts_rows)
            if replaced and check.partials == reader.partials:
                return better
        better.groups.abandon()
        return None


def _is_tagged(session: Session, table: Table, term: Term) -> bool:
    """Whether its sums have a tag that no grantee can make."""
    return term.scheme == "padded" and exposure(session.keyring, table).table < term.generation


def _evaluate(evaluator: Evaluator, query: str) -> tuple[Any, ...] | None:
    try:
        with evaluator.attempt():
            return tuple(evaluator.rows(query)[0])
    except (
        psycopg.DataError,
        psycopg.ProgrammingError,
        psycopg.NotSupportedError,
        psycopg.errors.ProgramLimitExceeded,
    ):
        # The query itself may never evaluate what failed here.
        return None


def _scoped(table: Table, scope: Scope) -> Iterator[Filter]:
    if len(scope.devices) < len(table.roster):
        numbers = pa.array([device.number for device in scope.devices], pa.int64())
        values = sortable.encode(table.device_values.take(numbers), table.schema.device.type)
        keys = map(key_of, values.to_pylist())
        yield Within(
            table.schema.device, Ranges.union(*(Ranges((key, after(key))) for key in keys))
        )
    if scope.window != ALL_TIME:
        first, last = map(time_key, scope.window)
        yield Within(table.schema.time, Ranges.between(first, after(last)))
