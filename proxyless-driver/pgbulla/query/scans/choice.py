"""Choosing a plan for each scan of a Bulla table, and noting why a faster one was not used."""

from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from pgbulla.errors import NotSupportedError
from pgbulla.manifest.state import Table
from pgbulla.model.terms.declare import SUMS
from pgbulla.model.terms.filters import Filter, Within, join
from pgbulla.model.terms.ranges import VALUES
from pgbulla.model.terms.requests import Request, Top, terms_used, token_term
from pgbulla.query.plan.buckets import by_summaries
from pgbulla.query.plan.filters import FilterReader
from pgbulla.query.plan.grouping import Aggregation, find_aggregation
from pgbulla.query.plan.parameters import Parameters
from pgbulla.query.plan.partners import find_partners
from pgbulla.query.plan.scope import Narrowing
from pgbulla.query.plan.skipping import find_skips
from pgbulla.query.plan.source import Source
from pgbulla.query.plan.term_groups import GroupingReader
from pgbulla.query.plan.top import First, find_first, may_stop
from pgbulla.query.plan.tree import Expression, Plan, Step, inside
from pgbulla.query.scans.records import FreshnessProof, VerifiedScan
from pgbulla.query.scans.samples import Asked, SampledScan, asked_of
from pgbulla.query.scans.skipping import SkippingScan
from pgbulla.query.scans.summaries import Summaries
from pgbulla.query.scans.terms import ByTerms, is_tagged, scoped
from pgbulla.read.search import Join
from pgbulla.read.session import Session
from pgbulla.verify.heads import Cut

_SEALED_ONLY = "the server knows only the sealed records, and a device has corrections"


@dataclass
class Chosen:
    """`watched` are the expressions whose values the plan needs with each request.

    With `draws`, the scan has a TABLESAMPLE that the server cannot answer.
    """

    scan: VerifiedScan
    narrowing: Narrowing
    watched: list[Expression]
    notes: list[str] = field(default_factory=list)
    draws: bool = False


@dataclass
class Planner:
    """`uncommitted` names tables. `after` is for following, by device number.

    `corrected` gives the devices of a table whose records may differ from those that were sealed.
    """

    plan: Plan
    sources: Sequence[Source]
    parameters: Parameters
    session: Session
    level: str
    byte_orders: Collection[int]
    uncommitted: Container[str]
    after: Mapping[int, int] | None
    corrected: Callable[[Table], set[int]]
    _aggregated: set[Step] = field(default_factory=set)

    def choose(self, source: Source) -> Chosen:
        table, step, narrowing = source.table, source.step, Narrowing(source)
        in_subquery = [step, *(up for up, _ in step.above)][-1] is not self.plan.root
        after = Cut(table, self.after) if self.after else None
        plain = VerifiedScan(source, may_stop(step, in_subquery), after)
        chosen = Chosen(plain, narrowing, list(narrowing.watched))
        if step.sampling or table.budget:
            self._sample(source, chosen)
        if table.name not in self.uncommitted and self.after is None and not step.sampling:
            self._improve(source, chosen)
        if type(chosen.scan) in (VerifiedScan, FreshnessProof) and not step.sampling:
            self._skip(source, chosen, after)
        if table.name in self.uncommitted and chosen.scan is plain:
            chosen.notes.append("No faster plan: the transaction has rows of its own in the table")
        return chosen

    def _skip(self, source: Source, chosen: Chosen, after: Cut | None) -> None:
        narrowing, scan = chosen.narrowing, chosen.scan
        skips, reasons = find_skips(source, narrowing, find_first(source), self.byte_orders)
        # Bloom filters find a key's latest rows better than its least and greatest values do.
        if skips and isinstance(scan, FreshnessProof) and skips.tested == [source.table.key]:
            return
        chosen.notes += [f"Not skipping{' more' * bool(skips)}: {why}" for why in reasons]
        if skips:
            chosen.scan = SkippingScan(source, scan.stops, after, skips)
            narrowing.settle(skips.settled if skips.first else ())

    def _sample(self, source: Source, chosen: Chosen) -> None:
        table, asked = source.table, self._asked(source)
        if table.budget and table.name in self.uncommitted:
            raise NotSupportedError(
                f'"{table.name}" has a budget: commit its new rows before reading it'
            )
        if self.after is not None:
            raise NotSupportedError("a sample, or a table with a budget, cannot be followed")
        if asked or not source.step.sampling:
            chosen.scan = SampledScan(source, asked)
        elif table.budget:
            raise NotSupportedError(
                f'"{table.name}" has a budget, so a query can take only one sample of it, by'
                " TABLESAMPLE BERNOULLI with constants"
            )
        else:
            chosen.draws = True
            chosen.watched += source.step.more
            why = "that takes BERNOULLI with constants, the same for every scan of the table"
            if table.packed:
                why = "the server cannot draw single records of a packed table"
            elif self._is_corrected(table):
                why = _SEALED_ONLY
            chosen.notes.append(f"Not a verified sample: {why}")

    def _asked(self, source: Source) -> Asked | None:
        """A verdict names one sample of a table, so its scans must all mean the same rows."""
        table, steps = source.table, self._scans_of(source.table)
        if (
            table.packed
            or table.name in self.uncommitted
            or self._is_corrected(table)
            or not all(
                step.sampling == "bernoulli" and all(arg.kind == "constant" for arg in step.more)
                for step in steps
            )
        ):
            return None
        first, *others = [asked_of(step, source.values) for step in steps]
        return None if any(other != first or first.seed is None for other in others) else first

    def _scans_of(self, table: Table) -> list[Step]:
        return [source.step for source in self.sources if source.table is table]

    def _is_corrected(self, table: Table) -> bool:
        """Whether some scan of it may read a device that has corrections."""
        if not (corrected := self.corrected(table)):
            return False
        scopes = [Narrowing(each).by_constants() for each in self.sources if each.table is table]
        return any(each.devices is None or each.devices & corrected for each in scopes)

    def _improve(self, source: Source, chosen: Chosen) -> None:
        table, first = source.table, find_first(source)
        if first and first.column is table.schema.time:
            if table.budget and not chosen.narrowing.unused and first.direction < 0:
                raise NotSupportedError(
                    f'"{table.name}" has a budget, which may drop the newest records, so it cannot'
                    " answer a query for the latest values"
                )
            if not (table.budget or chosen.narrowing.unused):
                chosen.scan = FreshnessProof(source, first)
                return
        aggregation = find_aggregation(source)
        if aggregation and aggregation.step in self._aggregated:
            aggregation = None
        # Exact summaries are never mixed with another scan's sample of the same table.
        if aggregation and not (table.budget and len(self._scans_of(table)) > 1):
            self._summarise(source, aggregation, chosen)
        if not (chosen.scan.stand_ins or table.budget) and table.terms:
            self._use_terms(source, aggregation, first, chosen)
        if aggregation and chosen.scan.stand_ins:
            self._aggregated.add(aggregation.step)

    def _summarise(self, source: Source, aggregation: Aggregation, chosen: Chosen) -> None:
        if isinstance(found := by_summaries(source, aggregation), str):
            chosen.notes.append(f"Not by summaries: {found}")
            return
        stand_ins, buckets = found
        given = [p for p in inside(key.expression for key in buckets.keys) if p.kind == "parameter"]
        if not (self.parameters.secret | self.parameters.varying).isdisjoint(
            p.number for p in given
        ):
            chosen.notes.append("Not by summaries: the window or the buckets come from other rows")
            return
        chosen.scan = Summaries(source, stand_ins, buckets, chosen.scan)
        chosen.watched += given

    def _use_terms(
        self, source: Source, aggregation: Aggregation | None, first: First | None, chosen: Chosen
    ) -> None:
        table, session, filters = source.table, self.session, self._filters(source)
        if self.level == "complete" or not session.keyring.has_terms(table):
            why = "they do not prove an answer complete" if self.level == "complete" else "no keys"
            chosen.notes.append(f"Not by terms: {why}")
            return
        if self._is_corrected(table):
            chosen.notes.append(f"Not by terms: {_SEALED_ONLY}")
            return
        filter, residual = self._filter(source, chosen.narrowing)
        joins = [
            Join(term, other.table, theirs, self._filter(other, Narrowing(other))[0])
            for term, other, theirs in find_partners(source, self.sources)
            if other.table.name not in self.uncommitted
            and session.keyring.has_terms(other.table)
            and not self._is_corrected(other.table)
        ]
        filter = join(True, [filter, *(Within(each.term.column, VALUES) for each in joins)])
        request, stand_ins = Request(filter), None
        if not (joins or self.parameters.is_rescanned(source.step)):
            usable = [
                term
                for term in table.terms
                if term.scheme in SUMS and (self.level == "none" or is_tagged(session, table, term))
            ]
            grouped = aggregation and GroupingReader(filters, usable).read(aggregation, residual)
            if grouped:
                request, stand_ins = Request(filter, grouping=grouped[0]), grouped[1]
            elif first and not (residual or first.each) and _is_ranked(filters, first):
                top = Top(
                    first.column, first.direction < 0, first.nulls_first, first.rows, first.ties
                )
                request = Request(filter, top)
        if terms_used(table.terms, request):
            chosen.scan = ByTerms(source, session, request, joins, stand_ins)
        else:
            chosen.notes.append("Not by terms: none serves the conditions, the order or the groups")

    def _filters(self, source: Source) -> FilterReader:
        return FilterReader(source, self.byte_orders, partial(_has_term, source))

    def _filter(self, source: Source, narrowing: Narrowing) -> tuple[Filter, list[Expression]]:
        """What the server can test, and the conditions that this does not settle."""
        filters, conditions = self._filters(source), source.step.conditions
        scope = narrowing.by_constants()
        parts, residual = list(scoped(source.table, scope)), []
        for condition in conditions:
            if scope.loose or condition not in narrowing.on_device:
                reading = filters.read(condition)
                parts.append(reading.filter)
                residual += [] if reading.exact else [condition]
        return join(True, parts), residual


def _has_term(source: Source, test: Within) -> bool:
    if test.column not in source.table.schema.payload:
        return True
    listed = test.values.points is not None or (~test.values).points is not None
    return bool(token_term(source.table.terms, test.column, ordered=not listed))


def _is_ranked(filters: FilterReader, first: First) -> bool:
    ordered = token_term(filters.source.table.terms, first.column, ordered=True)
    return bool(ordered) and filters.in_order(first.column, first.collation)
