"""One statement, from the wrapper's first question about it to its verdict.

The private PostgreSQL asks, in this order: for `facts` about each table, while it plans; for orders
on the finished `plan`; and then for each scan's `rows`, and `more` of them. Before a nested loop it
may tell what lies `ahead`. A scan has rows only by this way, so none goes unnoticed.
"""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import pyarrow as pa

from pgbulla.errors import InternalError, NotSupportedError
from pgbulla.manifest.state import Table
from pgbulla.postgres.batches import END
from pgbulla.postgres.channel import Parts, words
from pgbulla.query.evaluator import Evaluator
from pgbulla.query.feeds import Feed, OrdinaryFeed, TableFeed
from pgbulla.query.ordinary import OrdinaryTables
from pgbulla.query.plan import orders
from pgbulla.query.plan.parameters import Parameters
from pgbulla.query.plan.rising import keeps_order
from pgbulla.query.plan.scope import Scope, hull
from pgbulla.query.plan.source import Source
from pgbulla.query.plan.tree import Plan, Step, link, parse_request
from pgbulla.query.plan.values import Values
from pgbulla.query.reading import Reading
from pgbulla.query.relations.feed import ReferenceReading
from pgbulla.query.row_ids import ROW_ID, RowIds
from pgbulla.query.scans.choice import Chosen, Planner
from pgbulla.read.cache import Cache
from pgbulla.read.session import Session, Snapshot
from pgbulla.server.connection import Ahead
from pgbulla.server.ordinary import whole_ahead
from pgbulla.server.proofs import heads_ahead
from pgbulla.verify.ledger import Draft
from pgbulla.verify.portion import Piece, Portion
from pgbulla.verify.verdict import LEVELS, Verdict

# The planner is told nothing that only heads could show, so that a saved proof gets the same plan.
_ROWS_A_DEVICE = 10_000
# The heads of this many devices take less time than a trip to ask for some of them.
_FEW_DEVICES = 256


@dataclass(frozen=True)
class Manner:
    """With `after`, it reads only the epochs past each device's count there.

    If `dry`, the statement is only planned, and each scan counts what it would read.
    `direct` lets a scan whose rows are the whole answer keep them. `planned` is called with each
    finished plan, before any row is read, and may refuse it. With `changes`, it may be an UPDATE or
    a DELETE. `drafts` are the transaction's own, by table name. `as_sealed` ignores corrections.
    With `own_part`, a table means what a grant has of it. A saved proof gives its own `parts`.
    `prepare` is called before the statement runs, with the snapshot that it will read.
    """

    after: Mapping[int, int] | None = None
    direct: bool = False
    dry: bool = False
    planned: Callable[["Query"], None] | None = None
    changes: bool = False
    drafts: Mapping[str, Sequence[Draft]] = field(default_factory=dict)
    as_sealed: bool = False
    own_part: bool = False
    parts: Mapping[str, Sequence[Piece]] = field(default_factory=dict)
    prepare: Callable[[Snapshot], None] | None = None


@dataclass
class Query:
    """`begin` starts the snapshot, and asks the server for more in the same trip.

    `target` is the table whose rows an UPDATE or a DELETE changes.
    """

    session: Session
    begin: Callable[[Sequence[Ahead]], Snapshot]
    evaluator: Evaluator
    ordinary: OrdinaryTables
    uncommitted: Mapping[str, tuple[Table, Sequence[pa.RecordBatch]]]
    cache: Cache
    level: str
    max_staleness: timedelta | None
    manner: Manner
    references: ReferenceReading
    plan: Plan | None = None
    feeds: dict[int, Feed] = field(default_factory=dict)
    snapshot: Snapshot | None = None
    target: Table | None = None
    row_ids: RowIds | None = None
    _values: Values | None = None
    _readings: dict[str, Reading] = field(default_factory=dict)
    _texts: dict[int, list[pa.Array]] = field(default_factory=dict)
    _unverified: dict[int, str] = field(default_factory=dict)
    _running: dict[int, Generator[Parts, None, None]] = field(default_factory=dict)
    _drawn: bool = False

    def answer(self, message: bytes) -> Parts:
        if not self.session.saved:
            self.session.server.check_cancelled()
        request = parse_request(message.decode())
        if zone := request.get("zone"):
            self._values = Values(self.evaluator.channel, self.evaluator.zones, zone)
        match request["ask"]:
            case "more":
                return next(self._running[request["scan"]], END)
            case "rows":
                return self._start(request["scan"], request["values"])
            case "ahead":
                return self._expect(request["scan"], request["values"])
            case "facts":
                return [words(self._facts(request))]
            case _:
                self._aim(request.get("target"))
                return [words(self._orders(Plan(request["steps"]), request["tables"]))]

    def close(self) -> None:
        """Ends the reads of scans that the plan has left unfinished."""
        while self._running:
            self._stop(next(iter(self._running)))

    @property
    def values(self) -> Values:
        assert self._values
        return self._values

    @property
    def table_feeds(self) -> list[TableFeed]:
        return [feed for feed in self.feeds.values() if isinstance(feed, TableFeed)]

    @property
    def verdict(self) -> Verdict:
        """Of all that has been read so far."""
        readings = list(self._readings.values())
        levels = [scan.level for reading in readings for scan in reading.scans]
        levels += ["complete"] * len(references := self.references.verdicts)
        return Verdict(
            max(levels, key=LEVELS.index, default="none" if self._unverified else "complete"),
            [each.verdict(sum(map(len, self._own_rows(each.table)))) for each in readings],
            list(self._unverified.values()),
            sum(reading.tally.prover.proof_bytes for reading in readings),
            sampled_locally=self._drawn,
            references=references,
        )

    def _facts(self, request: Mapping[str, Any]) -> list[int]:
        """Its rows and devices, the numbers of those two columns, and whether it has that order."""
        if (oid := request["table"]) in self.references:
            return [len(self.references.contents(oid, self.begun)), 0, 0, 0, 0]
        if not (table := self.evaluator.tables.get(oid)):
            if (known := self.ordinary.by_oid.get(oid)) is None:
                raise InternalError("the plan has a table that the driver did not make")
            return [known.count if known.count is not None else len(self._read(oid)[0]), 0, 0, 0, 0]
        schema, devices = table.schema, max(len(table.roster), 1)
        ordered = "order" in request and not (
            request["sampled"]
            or table.budget
            or table.name in self.uncommitted
            or self.manner.after is not None
        )
        if ordered:
            link([request["order"]], step := Step.scan())
            ordered = keeps_order(Source(table, step, self.values), request["order"])
        numbers = [schema.columns.index(column) + 1 for column in (schema.device, schema.time)]
        return [devices * _ROWS_A_DEVICE, devices, *numbers, ordered]

    def _aim(self, oid: int | None) -> None:
        if oid is None:
            return
        if not self.manner.changes:
            raise NotSupportedError("only the owner's driver can UPDATE or DELETE records")
        if not (table := self.evaluator.tables.get(oid)):
            name = self.ordinary.by_oid[oid].table.name
            raise NotSupportedError(f'"{name}" is not a Bulla table: change it with psql')
        self.target, self.row_ids = table, RowIds(sum(map(len, self._own_rows(table))))

    def _corrected(self, table: Table) -> set[int]:
        if self.manner.as_sealed:
            return set()
        if table is self.target or table.name in self.manner.drafts:
            return set(range(len(table.roster)))
        return set().union(*(each.devices for each in table.corrections))

    def _orders(self, plan: Plan, named: Sequence[int]) -> Iterator[int]:
        """A table that is `named` and never scanned still lends its columns' names and types."""
        self.close()
        tables, self.plan, self.feeds = self.evaluator.tables, plan, {}
        sources = {
            s: Source(tables[s.table], s, self.values) for s in plan.scans if s.table in tables
        }
        for oid in [*(step.table for step in plan.scans), *named]:
            if oid not in tables and oid not in self.references:
                self._unverified[oid] = self.ordinary.by_oid[oid].table.name
        for step in plan.scans:
            least = ROW_ID if self.target and tables.get(step.table) is self.target else 0
            if any(number < least for number in step.columns):
                raise NotSupportedError("rows have no system columns here, such as ctid or xmin")
        parameters = Parameters(plan, sources)
        planner = Planner(
            *(plan, list(sources.values()), parameters, self.session, self.level),
            *(self.evaluator.byte_orders, self.uncommitted, self.manner.after, self._corrected),
        )
        choices = {step: planner.choose(source) for step, source in sources.items()}
        self.begun(self._likely(choices.values()))
        for step in plan.scans:
            if chosen := choices.get(step):
                source, reading = sources[step], self.reading(chosen.scan.table)
                reading.scans.append(chosen.scan)
                self._drawn |= chosen.draws
                feed = TableFeed(chosen, reading, parameters, self._own_rows(source.table))
                feed.row_ids = self.row_ids if ROW_ID in step.columns else None
                self.feeds[step.id] = feed
                if self.manner.direct and _is_whole_answer(plan, source):
                    feed.collected = []
                if loop := feed.feeding_loop():
                    yield from orders.look_ahead(step, loop)
                if stand_ins := chosen.scan.stand_ins:
                    yield from orders.use_stand_ins(step, stand_ins, self.evaluator.functions)
            elif step.table in self.references:
                self._drawn |= bool(step.sampling)
                self.feeds[step.id] = self.references.feed(step, self.values, self.begun)
            else:
                self._drawn |= bool(step.sampling)
                self.feeds[step.id] = self._ordinary_feed(step)
            yield from orders.watch(step, self.feeds[step.id].watched)
        if self.manner.planned:
            self.manner.planned(self)
        for feed in self.table_feeds if self.manner.dry else ():
            feed.count()

    def begun(self, ahead: Iterable[Ahead] = ()) -> Snapshot:
        self.snapshot = self.snapshot or self.begin(list(ahead))
        return self.snapshot

    def _likely(self, choices: Iterable[Chosen]) -> Iterator[Ahead]:
        """The ordinary tables, and the heads of the devices that constants do not rule out."""
        if not self.manner.dry:
            yield from (whole_ahead(self.ordinary.by_oid[oid].table) for oid in self._unverified)
        scopes: dict[Table, list[Scope]] = {}
        for chosen in choices:
            scopes.setdefault(chosen.scan.table, []).append(chosen.narrowing.by_constants())
        for table, each in scopes.items():
            devices = hull(each).devices
            if devices is not None and not table.budget:
                yield heads_ahead(table, [table.roster[number].name for number in devices])
            elif len(table.roster) <= _FEW_DEVICES:
                yield heads_ahead(table, None)

    def _read_ordinary(self) -> None:
        """All of the plan's, at once: whether one is read must not follow from any value."""
        for oid in self._unverified:
            self._read(oid)

    def _ordinary_feed(self, step: Step) -> OrdinaryFeed:
        types = self.ordinary.by_oid[step.table].types
        return OrdinaryFeed(step, self.values, types, lambda: self._read(step.table))

    def _read(self, oid: int) -> list[pa.Array]:
        if oid not in self._texts:
            self._texts[oid] = self.ordinary.read(self.begun().session.server, oid)
        return self._texts[oid]

    def reading(self, table: Table) -> Reading:
        if table.name not in self._readings:
            drafts, as_sealed = self.manner.drafts.get(table.name, ()), self.manner.as_sealed
            self._readings[table.name] = Reading(
                *(self.begun(), table, self.max_staleness, self.cache),
                *(drafts, as_sealed, self._portion(table)),
            )
        return self._readings[table.name]

    def _portion(self, table: Table) -> Portion | None:
        if table.name in self.manner.parts:
            return Portion(table, self.manner.parts[table.name])
        access = self.session.keyring.access(table)
        return access.portion if access and self.manner.own_part else None

    def _own_rows(self, table: Table) -> Sequence[pa.RecordBatch]:
        target, batches = self.uncommitted.get(table.name, (table, []))
        return batches if target.uuid == table.uuid else []

    def _start(self, scan: int, values: Sequence[Any]) -> Parts:
        self._read_ordinary()
        self._stop(scan)
        self._note(feed := self.feeds[scan], values)
        self._running[scan] = batches = feed.batches()
        return next(batches, END)

    def _expect(self, scan: int, coming: Sequence[Sequence[Any]]) -> Parts:
        feed, scopes = self.feeds[scan], []
        assert isinstance(feed, TableFeed) and feed.repeats
        for values in coming:
            self._note(feed, values)
            scopes.append(feed.chosen.narrowing.scope())
        feed.repeats.expect(scopes)
        return []

    def _note(self, feed: Feed, values: Sequence[Any]) -> None:
        self.values.known = {each.id: v for each, v in zip(feed.watched, values, strict=True)}

    def _stop(self, scan: int) -> None:
        if batches := self._running.pop(scan, None):
            batches.close()


def _is_whole_answer(plan: Plan, source: Source) -> bool:
    step = source.step
    alone = step is plan.root and len(plan.steps) == 1 and not (step.ordered or step.sampling)
    columns = [(source.column(output), output.type) for output in step.outputs]
    as_stored = all(c and c.type.oid == type and c not in source.parsed for c, type in columns)
    return alone and bool(columns) and as_stored
