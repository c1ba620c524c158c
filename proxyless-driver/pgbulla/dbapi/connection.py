"""The connection."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, Self, TypeVar

import psycopg
from psycopg import sql
from psycopg.rows import RowFactory, tuple_row

from pgbulla.dbapi.cursor import Cursor, Query, query_text
from pgbulla.dbapi.guard import Guard
from pgbulla.dbapi.settings import Settings
from pgbulla.errors import InterfaceError, OperationalError, ProgrammingError
from pgbulla.keyring.keyring import Location
from pgbulla.manifest.state import Table
from pgbulla.query.executor import Demands, Executor
from pgbulla.query.follow import Follower
from pgbulla.query.plan.statement import Params, split
from pgbulla.query.relations.commit import Overtaken, commit, commit_once
from pgbulla.read.cache import DEFAULT_BYTES
from pgbulla.read.objects import Catalog
from pgbulla.read.session import Session

_Result = TypeVar("_Result")
_TRIES = 100


def connect(
    dsn: str | None = None,
    *,
    keys: Location = None,
    passphrase: str | None = None,
    verify: str = "complete",
    max_staleness: timedelta | str | None = None,
    timezone: str | None = None,
    autocommit: bool = False,
    row_factory: RowFactory[Any] = tuple_row,
    cache: int = DEFAULT_BYTES,
    ordinary_tables: bool = True,
    statement_timeout: timedelta | str | int | None = None,
    as_sealed: bool = False,
    own_part: bool = False,
    **libpq_options: Any,
) -> "Connection":
    """`dsn` defaults to BULLA_DSN, `keys` to BULLA_KEYS, and `timezone` to PGTZ or the system's."""
    demands = Demands(verify, max_staleness, ordinary_tables, as_sealed, own_part)
    if type(cache) is not int or cache < 0:
        raise ProgrammingError("cache is a number of bytes, or 0 for none")
    executor = Executor(Session.connect(dsn, keys, passphrase, **libpq_options), timezone, cache)
    connection = Connection(executor, demands, autocommit, row_factory)
    if statement_timeout is not None:
        try:
            connection.execute(sql.SQL("SET statement_timeout = {}").format(_ms(statement_timeout)))
        except BaseException:
            connection.close()
            raise
    return connection


def _ms(span: timedelta | str | int) -> str:
    """As in PostgreSQL, a bare number is of milliseconds."""
    return str(-(-span // timedelta(milliseconds=1)) if isinstance(span, timedelta) else span)


class Connection:
    """Each query has a snapshot of its own. A transaction holds only its own changes."""

    def __init__(
        self,
        executor: Executor,
        demands: Demands,
        autocommit: bool = False,
        row_factory: RowFactory[Any] = tuple_row,
    ) -> None:
        self.executor, self._demands = executor, demands
        self.autocommit, self.row_factory = autocommit, row_factory
        self.closed = self.streaming = self._begun = self._commit_failed = False
        self._guard, self.settings = Guard(), Settings(demands)

    @property
    def broken(self) -> bool:
        """Whether the link to the server or the private PostgreSQL is lost, or is a parent's."""
        return not self.closed and (self._guard.forked or self.executor.broken)

    @property
    def in_transaction(self) -> bool:
        return self._begun or self.executor.has_changes

    @property
    def commits_at_once(self) -> bool:
        return self.autocommit and not self._begun

    def tables(self) -> Mapping[str, Table]:
        """As the newest manifest declares them."""
        with self.using() as executor, executor.session.snapshot() as snapshot:
            return snapshot.manifest.tables

    def catalog(self) -> Catalog:
        """The views and reference tables, as this transaction sees them."""
        with self.using() as executor:
            executor.refresh()
            executor.relations.catalog.check()
            return executor.relations.catalog

    def cursor(self, *, row_factory: RowFactory[Any] | None = None) -> Cursor:
        with self.using():
            return Cursor(self, row_factory or self.row_factory)

    def execute(
        self,
        query: Query,
        params: Params = None,
        *,
        verify: str | None = None,
        max_staleness: timedelta | str | None = None,
    ) -> Cursor:
        return self.cursor().execute(query, params, verify=verify, max_staleness=max_staleness)

    def latest(self, table: str, key: Any, at: datetime | str | None = None) -> Any:
        """The newest row with this key, as of `at`; or None, which is proved as well."""
        return self._of_key(table, key, at, "DESC LIMIT 1").fetchone()

    def versions(self, table: str, key: Any, at: datetime | str | None = None) -> list[Any]:
        """All rows with this key up to `at`, oldest first."""
        return self._of_key(table, key, at, "").fetchall()

    def follow(
        self, query: Query, params: Params = None, *, new_only: bool = False, interval: float = 0.5
    ) -> Iterator[Any]:
        """The query's rows, and then those of each later seal, checked. It never ends."""
        poll = self.polling(query, params, new_only)

        def rows() -> Iterator[Any]:
            while True:
                yield from poll()
                time.sleep(interval)

        return rows()

    def polling(self, query: Query, params: Params, new_only: bool) -> Callable[[], Iterable[Any]]:
        """Returns what gives the rows that have been sealed since it was last called."""
        follower = self.follower(query, params, new_only)

        def run(private: psycopg.Connection[Any]) -> psycopg.Cursor[Any]:
            cursor = private.cursor(row_factory=self.row_factory)
            return cursor.execute(follower.statement.text.encode(), params)

        def poll() -> Iterable[Any]:
            with self.using():
                return follower.news(run)[0]

        return poll

    def follower(self, query: Query, params: Params, new_only: bool) -> Follower:
        found = split(query_text(query))
        if len(found) != 1 or found[0].verb != "select":
            raise ProgrammingError("only a single query can be followed")
        with self.using() as executor:
            follower = Follower(executor, found[0], params, self.demands())
            follower.start(new_only)
        return follower

    def cancel(self) -> None:
        """From another thread, ends the running query with QueryCanceled. A commit goes on."""
        if not self._guard.forked:
            self.executor.stopper.stop("canceling statement due to user request")

    def commit(self) -> None:
        with self.using() as executor:
            if self._commit_failed and not executor.has_changes:
                raise OperationalError(
                    "the last commit failed, and its rows are no longer held: call rollback(), and"
                    " insert them again if they are not stored"
                )
            self._begun, self._commit_failed = False, executor.has_changes
            self.settings.end_transaction()
            commit(executor)
            self._commit_failed = False

    def rollback(self) -> None:
        with self._guard.using():
            self._check_open()
            self._begun = self._commit_failed = False
            self.executor.end_transaction()
            self.settings.end_transaction()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Undoes the block's changes if it raises. The outermost block commits."""
        undo, self._commit_failed = self.executor.savepoint(), False
        nested, self._begun = self._begun, True
        try:
            yield
        except BaseException:
            undo()
            if not nested:
                self.settings.end_transaction()
            raise
        finally:
            self._begun = nested
        if not nested:
            self.commit()

    def close(self) -> None:
        # In a forked child, saying goodbye would end the parent's sessions.
        if self._guard.forked:
            self.closed = True
            return
        with self._guard.using():
            if not self.closed:
                self.closed = True
                self.executor.close()
                self.executor.session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        try:
            if kind is None and not self.closed and self.executor.has_changes:
                self.commit()
        finally:
            self.close()

    def demands(
        self, verify: str | None = None, max_staleness: timedelta | str | None = None
    ) -> Demands:
        limit = self._demands.max_staleness if max_staleness is None else max_staleness
        level = verify or self._demands.verify
        return self.settings.applied(replace(self._demands, verify=level, max_staleness=limit))

    @contextmanager
    def using(self) -> Iterator[Executor]:
        """All use of the executor goes in here, one thread at a time. See Guard."""
        with self._guard.using():
            self._check_open()
            if self.broken:
                raise OperationalError("the connection is broken: connect again")
            if self.streaming:
                raise ProgrammingError("a stream or a COPY is under way: finish it, or close it")
            yield self.executor

    def starting(self, verb: str) -> None:
        """As in PostgreSQL, a statement after a failed commit is of a new transaction."""
        self._commit_failed &= verb in ("commit", "end")

    def inserting(self, insert: Callable[[], _Result]) -> _Result:
        """A statement that fails leaves none of its rows for a later commit."""
        undo = self.executor.savepoint()
        # One that is its own transaction has shown the caller nothing yet, and may start over.
        finish = commit if self.executor.has_changes else commit_once
        while True:
            try:
                result = insert()
                if self.commits_at_once:
                    finish(self.executor)
                return result
            except Overtaken:
                undo()
            except BaseException:
                undo()
                raise

    def correcting(self, correct: Callable[[], _Result]) -> _Result:
        """A transaction of one statement starts again if another has corrected its records."""
        for _ in range(_TRIES if self.commits_at_once and not self.executor.has_changes else 0):
            with suppress(psycopg.errors.SerializationFailure):
                return self.inserting(correct)
        return self.inserting(correct)

    def control(self, verb: str) -> None:
        if verb in ("begin", "start"):
            self._begun = True
        elif verb in ("commit", "end"):
            self.commit()
        else:
            self.rollback()

    def _check_open(self) -> None:
        if self.closed:
            raise InterfaceError("the connection is closed")

    def _of_key(self, name: str, key: Any, at: datetime | str | None, order: str) -> Cursor:
        with self.using() as executor:
            if not (table := executor.session.manifest.tables.get(name)):
                with executor.session.snapshot() as snapshot:
                    table = snapshot.table(name)
            window = "" if at is None else " AND {time} <= {at}"
            query = sql.SQL(
                "SELECT * FROM {table} WHERE {column} = {key}"
                + window
                + " ORDER BY {time} "
                + order
            )
            names = {"table": name, "column": table.key.name, "time": table.schema.time.name}
            identifiers = {place: sql.Identifier(name) for place, name in names.items()}
            return self.execute(query.format(key=key, at=at, **identifiers))
