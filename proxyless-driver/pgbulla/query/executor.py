"""Running a statement on the private PostgreSQL, which pulls checked rows from one snapshot."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from typing import Any, TypeVar

import psycopg
import pyarrow as pa

from pgbulla.errors import ProgrammingError, VerificationError
from pgbulla.manifest.state import Manifest, Table
from pgbulla.query.definitions import interval
from pgbulla.query.evaluator import Evaluator, default_time_zone
from pgbulla.query.ordinary import OrdinaryTables, Redefined, missing_tables
from pgbulla.query.plan.statement import Statement
from pgbulla.query.query import Manner, Query
from pgbulla.query.relations.feed import ReferenceReading
from pgbulla.query.relations.mirror import Mirror
from pgbulla.query.relations.state import Relations
from pgbulla.query.relations.statements import refuse_sequence_calls
from pgbulla.query.relations.stored import StoredRows
from pgbulla.query.stopping import Stopper
from pgbulla.read.cache import Cache
from pgbulla.read.objects import Objects
from pgbulla.read.session import Session, Snapshot
from pgbulla.server.connection import Ahead
from pgbulla.verify.ledger import Draft
from pgbulla.verify.verdict import LEVELS, Verdict

WRITING = ("insert", "update", "delete")
_Result = TypeVar("_Result")
Action = Callable[[psycopg.Connection[Any]], _Result]


@dataclass(frozen=True)
class Demands:
    """What the caller asks of an answer."""

    verify: str = "complete"
    max_staleness: timedelta | str | None = None
    ordinary_tables: bool = True
    as_sealed: bool = False
    own_part: bool = False

    def __post_init__(self) -> None:
        if self.verify not in LEVELS:
            raise ProgrammingError(f"verify must be one of {', '.join(LEVELS)}")
        for name in ("ordinary_tables", "own_part"):
            if not isinstance(getattr(self, name), bool):
                raise ProgrammingError(f"{name} must be True or False")


class _Outdated(Exception):
    """The statement was planned by tables that may not be today's."""


class Executor:
    """`uncommitted` has the rows that this transaction has inserted, by table name.

    `drafts` has its UPDATEs and DELETEs of sealed records likewise. `cache` is in bytes.
    """

    def __init__(self, session: Session, time_zone: str | None = None, cache: int = 0) -> None:
        self.session, self._time_zone = session, time_zone
        self.uncommitted: dict[str, tuple[Table, list[pa.RecordBatch]]] = {}
        self.drafts: dict[str, tuple[Draft, ...]] = {}
        self.transactions = 0
        self.cache = Cache(cache) if cache else None
        self.relations = Relations(Objects(cache))
        self._evaluator: Evaluator | None = None
        self._ordinary: OrdinaryTables | None = None
        self._named: set[str] = set()
        self._query: Query | None = None
        self.stopper = Stopper(session.server)

    @property
    def evaluator(self) -> Evaluator:
        if self._evaluator is None:
            if not self.session.manifest.hashes:
                with self.session.snapshot():
                    pass
            zone = self._time_zone or default_time_zone()
            self._evaluator = Evaluator(self.session.manifest.locale, zone)
        return self._evaluator

    @cached_property
    def mirror(self) -> Mirror:
        return Mirror(self.evaluator)

    @cached_property
    def stored(self) -> StoredRows:
        return StoredRows(self.evaluator)

    @property
    def broken(self) -> bool:
        lost = not self.session.saved and self.session.server.connection.broken
        return lost or bool(self._evaluator and self._evaluator.broken)

    @property
    def verdict(self) -> Verdict:
        """Of what the running statement has read so far."""
        assert self._query
        return self._query.verdict

    @property
    def has_changes(self) -> bool:
        return bool(self.uncommitted or self.drafts or self.relations.draft)

    def end_transaction(self) -> None:
        self.uncommitted.clear()
        self.drafts.clear()
        self.relations.go_back(None)
        self.transactions += 1

    def savepoint(self) -> Callable[[], None]:
        """Returns what takes back the changes that are made from now on, and not committed."""
        rows = {name: (*held, len(held[1])) for name, held in self.uncommitted.items()}
        drafts, transaction = dict(self.drafts), self.transactions
        relations = self.relations.draft

        def undo() -> None:
            same = transaction == self.transactions
            self.relations.go_back(relations if same else None)
            for name in list(self.uncommitted):
                del self.uncommitted[name]
                if same and name in rows:
                    table, batches, count = rows[name]
                    del batches[count:]
                    self.uncommitted[name] = table, batches
            self.drafts = {name: drafts[name] for name in self.drafts if same and name in drafts}

        return undo

    def close(self) -> None:
        if self._evaluator:
            self._evaluator.close()

    def refresh(self, mirrored: bool = False) -> Manifest:
        """Brings `relations` up to date, and the private PostgreSQL too if `mirrored`."""
        with self.session.snapshot() as snapshot:
            self.relations.objects.update(snapshot)
        return self._mirrored(snapshot.manifest, Demands()) if mirrored else snapshot.manifest

    def run(
        self,
        statement: Statement,
        demands: Demands,
        action: Action[_Result],
        manner: Manner = Manner(),  # noqa: B008
    ) -> tuple[_Result, Query]:
        """`action` runs the statement on the connection that it is given. It may be repeated."""
        with self.running(statement, demands, action, manner) as done:
            return done

    @contextmanager
    def running(
        self,
        statement: Statement,
        demands: Demands,
        action: Action[_Result],
        manner: Manner = Manner(),  # noqa: B008
    ) -> Iterator[tuple[_Result, Query]]:
        """For an `action` that only starts to read. The statement can go on inside the block."""
        refuse_sequence_calls(statement)
        with ExitStack() as stack:

            def attempt() -> tuple[_Result, Query]:
                try:
                    if manner.prepare:
                        raise _Outdated
                    return stack.enter_context(self._hopeful(statement, demands, action, manner))
                except (_Outdated, Redefined):
                    self._ordinary_tables.forget()
                return stack.enter_context(self._careful(statement, demands, action, manner))

            stack.enter_context(self._interruptible())
            yield self.session.retrying(attempt)

    @property
    def _ordinary_tables(self) -> OrdinaryTables:
        self._ordinary = self._ordinary or OrdinaryTables(self.evaluator)
        return self._ordinary

    @contextmanager
    def _hopeful(
        self, statement: Statement, demands: Demands, action: Action[_Result], manner: Manner
    ) -> Iterator[tuple[_Result, Query]]:
        """Plans by the tables as they were last seen, so that one trip gets all that comes first.

        If they turn out to have changed, no row has been read yet.
        """
        session, manifest = self.session, self._mirrored(self.session.manifest, demands)
        with ExitStack() as snapshots, ExitStack() as stack:

            def begin(ahead: Sequence[Ahead]) -> Snapshot:
                snapshot = snapshots.enter_context(session.snapshot(ahead=ahead))
                if snapshot.manifest is not manifest:
                    raise _Outdated
                return snapshot

            query = self._new_query(begin, demands, manner)
            try:
                result = stack.enter_context(self._evaluating(query, statement, action))
                query.begun()
            except psycopg.Error as error:
                final = isinstance(error, VerificationError | psycopg.errors.QueryCanceled)
                if query.snapshot or final or self.broken:
                    raise
                raise _Outdated from None
            yield result, query

    @contextmanager
    def _careful(
        self, statement: Statement, demands: Demands, action: Action[_Result], manner: Manner
    ) -> Iterator[tuple[_Result, Query]]:
        with self.session.snapshot() as snapshot, ExitStack() as stack:
            self.relations.objects.update(snapshot)
            manifest = self._mirrored(snapshot.manifest, demands)
            if manner.prepare:
                manner.prepare(snapshot)

            def evaluated() -> tuple[_Result, Query]:
                query = self._new_query(lambda _: snapshot, demands, manner)
                return stack.enter_context(self._evaluating(query, statement, action)), query

            ours, closed = self._names(manifest), self.mirror.closed
            untried, done = statement.names() - ours, None
            while not done:
                try:
                    done = evaluated()
                except psycopg.errors.UndefinedTable as error:
                    for name in missing_tables(error, closed):
                        raise closed[name].with_traceback(None) from None
                    if not self._allows_ordinary(manifest, demands):
                        raise _forbidden(error, demands, self.session.pinned) from None
                    if not (missing := missing_tables(error, untried)):
                        raise
                    untried -= missing
                    self._named = self._ordinary_tables.learn(
                        self.session.server, missing | self._named - ours
                    )
            yield done

    def _mirrored(self, manifest: Manifest, demands: Demands) -> Manifest:
        evaluator, ordinary = self.evaluator, self._ordinary_tables
        manifest = manifest if manifest.hashes else self.session.manifest
        if not self.relations.objects.is_current(manifest):
            raise _Outdated
        allowed = self._allows_ordinary(manifest, demands)
        if ordinary.by_oid and not (allowed and ordinary.names.isdisjoint(self._names(manifest))):
            ordinary.forget()
        self.mirror.update(manifest, self.relations.catalog)
        # It cannot be asked for these while it waits for an answer.
        _ = evaluator.functions, evaluator.byte_orders
        return manifest

    def _names(self, manifest: Manifest) -> set[str]:
        catalog = self.relations.catalog
        return {*manifest.tables, *catalog.definitions, *catalog.closed}

    def _allows_ordinary(self, manifest: Manifest, demands: Demands) -> bool:
        return demands.ordinary_tables and manifest.ordinary_tables and self.session.pinned

    def _new_query(
        self, begin: Callable[[Sequence[Ahead]], Snapshot], demands: Demands, manner: Manner
    ) -> Query:
        limit = demands.max_staleness
        return Query(
            self.session,
            begin,
            self.evaluator,
            self._ordinary_tables,
            self.uncommitted,
            self.cache or Cache.for_one_query(),
            demands.verify,
            interval(self.evaluator, limit) if isinstance(limit, str) else limit,
            replace(
                manner, drafts=self.drafts, as_sealed=demands.as_sealed, own_part=demands.own_part
            ),
            ReferenceReading(self.relations, self.session.manifest, self.mirror.twins),
        )

    @contextmanager
    def _evaluating(
        self, query: Query, statement: Statement, action: Action[_Result]
    ) -> Iterator[_Result]:
        evaluator, script = self.evaluator, ["BEGIN", *self._allowing_samples(statement)]
        script += ["SET TRANSACTION READ ONLY"] * (statement.verb == "select")
        with (
            evaluator.transaction("; ".join(script)),
            evaluator.answering(query.answer),
            closing(query),
        ):
            self._query = query
            try:
                yield action(evaluator.connection)
            finally:
                self._query = None

    def _interruptible(self) -> AbstractContextManager[None]:
        return nullcontext() if self.session.saved else self.stopper.watching(self.evaluator)

    def _allowing_samples(self, statement: Statement) -> list[str]:
        if not any(token.means("tablesample") for token in statement.tokens):
            return []
        sampled = statement.names()
        names = {oid: table.name for oid, table in self.evaluator.tables.items()}
        names |= {oid: each.table.name for oid, each in self._ordinary_tables.by_oid.items()}
        return [
            f"SELECT bulla_private.allow_sampling({oid})" for oid in names if names[oid] in sampled
        ]


def _forbidden(error: psycopg.Error, demands: Demands, live: bool) -> psycopg.Error:
    who = "the database's owner" if demands.ordinary_tables else "this connection"
    problem = f"{error.diag.message_primary} among Bulla's, and {who} forbids ordinary tables"
    return psycopg.errors.UndefinedTable(problem) if live else error
