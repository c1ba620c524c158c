"""The connection to the server, and its transactions."""

import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

import psycopg
from psycopg import Cursor
from psycopg.pq import TransactionStatus
from psycopg.pq.abc import PGresult

from pgbulla.errors import OperationalError
from pgbulla.postgres.connection import GuardedConnection, patience_after
from pgbulla.server.background import Background
from pgbulla.server.replies import BoundedConnection, expecting
from pgbulla.text import make_printable

VERSION = "0.2.0"
# A writer pins what it has committed, and a device erases it, so a commit must be on disk.
DURABLY = (
    "SELECT set_config('synchronous_commit', 'on', true)"
    " WHERE current_setting('synchronous_commit') = 'off'"
)


class Ahead(NamedTuple):
    """Statements to send along with BEGIN. answered() gives the last one's rows, as text."""

    name: Hashable
    statements: Sequence[str]
    most_bytes: int


class Server:
    """While `cancelled` holds a reason, it sends no request.

    `has_extension` is False if the last transaction that wrote has found the SQL edition.
    """

    def __init__(self, connect: Callable[[], GuardedConnection]) -> None:
        self._connect = connect
        self.connection = connect()
        self._sender: Background | None = None
        self._answers: dict[Hashable, PGresult] = {}
        self.cancelled = ""
        self.has_extension = True

    @classmethod
    def connect(cls, dsn: str | None = None, **options: Any) -> Self:
        """Prepares no statement, since a pooler may give each transaction another backend."""
        dsn = os.environ.get("BULLA_DSN", "") if dsn is None else dsn
        options = {"client_encoding": "UTF8", "fallback_application_name": "bulla"} | options

        def connect() -> GuardedConnection:
            try:
                return BoundedConnection.connect(
                    dsn, autocommit=True, prepare_threshold=None, **options
                )
            except psycopg.Error as error:
                make_printable(error)
                raise

        return cls(connect)

    @property
    def address(self) -> str:
        """As the client names it: the server has no say in this."""
        info = self.connection.info
        return f"{info.host}:{info.port}/{info.dbname}"

    def close(self) -> None:
        self.connection.close()

    def rows(self, query: str, params: Sequence[Any] = ()) -> list[Any]:
        cursor = self._execute(query, params, binary=True)
        return cursor.fetchall() if cursor.pgresult and cursor.pgresult.nfields else []

    def stream(self, query: str, params: Sequence[Any]) -> Iterator[Any]:
        """Each row as it comes. The reply's limit holds for each of them."""
        self.check_cancelled()
        return self.connection.cursor().stream(query.encode(), params, binary=True)

    def script(self, statements: Sequence[str]) -> list[PGresult]:
        """In one trip. Each one's rows, as text."""
        cursor = self._execute("; ".join(statements))
        results: list[PGresult] = []
        while cursor.pgresult is not None and len(results) < len(statements):
            results.append(cursor.pgresult)
            if not cursor.nextset():
                break
        if len(results) < len(statements):
            raise OperationalError("the server left a statement unanswered")
        return results

    def answered(self, name: Hashable) -> PGresult | None:
        """What this transaction asked for ahead."""
        return self._answers.get(name)

    def check_cancelled(self) -> None:
        if self.cancelled:
            raise psycopg.errors.QueryCanceled(self.cancelled)

    @contextmanager
    def transaction(
        self, mode: str, lock: str = "ACCESS SHARE", ahead: Sequence[Ahead] = ()
    ) -> Iterator[None]:
        """Whatever drops or rewrites a table locks the manifest, so this one lock covers all.

        Transactions do not nest: one that is open already breaks the connection.
        """
        # Whatever an interrupted clean-up has left open must not be committed with this one.
        self.connection.settle()
        self._sender = sender = Background()
        try:
            self._begin(mode, lock, ahead)
            yield
            sender.stop()
            if mode == READING:
                self.connection.commit()
            else:
                self._commit_changes()
        except BaseException as error:
            # After the ROLLBACK, whatever the sender sent would be committed on its own.
            if sender.stop(patience := patience_after(error)):
                self.connection.abandon(patience)
            else:
                self.connection.hang_up()
            raise
        finally:
            self._answers = {}

    @property
    def sender(self) -> Background:
        """Runs jobs inside the current transaction, and never after it."""
        assert self._sender
        return self._sender

    def in_recovery(self) -> bool:
        """On the server's word, which may choose the name of an error and nothing else."""
        return self.rows("SELECT pg_is_in_recovery()") == [(True,)]

    def _commit_changes(self) -> None:
        # PostgreSQL answers the COMMIT of a failed transaction with no error.
        if self.connection.info.transaction_status != TransactionStatus.INTRANS:
            raise OperationalError("the server ended the transaction before its commit")
        try:
            self.connection.commit()
        except psycopg.Error as error:
            if not self.connection.broken:
                raise
            raise OperationalError(
                "the connection was lost during the commit, which may or may not have happened:"
                f" look before you repeat it ({error})"
            ) from None

    def _execute(self, query: str, params: Sequence[Any] = (), binary: bool = False) -> Cursor[Any]:
        """Servers cut idle connections. One holds nothing between transactions, so another does.

        Whatever is sent outside a transaction must therefore be safe to repeat.
        """
        self.check_cancelled()
        was_idle = self.connection.pgconn.transaction_status == TransactionStatus.IDLE
        try:
            return self.connection.execute(query.encode(), params or None, binary=binary)
        except psycopg.OperationalError:
            if self.cancelled or not (was_idle and self.connection.lost):
                raise
        lost, self.connection = self.connection, self._connect()
        lost.close()
        return self.connection.execute(query.encode(), params or None, binary=binary)

    def _begin(self, mode: str, lock: str, ahead: Sequence[Ahead]) -> None:
        statements = [
            f"BEGIN {mode}",
            f"LOCK bulla_data.manifest IN {lock} MODE",
            f"SELECT bulla.check_database('driver', '{VERSION}')",
            *([] if mode == READING else [DURABLY, "SELECT bulla.edition()"]),
        ]
        last = len(statements) - 1
        errors, places = psycopg.errors, {}
        for name, more, _ in ahead:
            statements += more
            places[name] = len(statements) - 1
        try:
            with expecting(sum(each.most_bytes for each in ahead)):
                results = self.script(statements)
            self._answers = {name: results[at] for name, at in places.items()}
            if mode != READING:
                self.has_extension = results[last].get_value(0, 0) != b"sql"
        except errors.ObjectNotInPrerequisiteState as error:
            raise OperationalError(str(error.diag.message_primary)) from None
        except (errors.UndefinedTable, errors.InvalidSchemaName, errors.UndefinedFunction):
            self.connection.rollback()
            if self.rows("SELECT 1 WHERE to_regclass('bulla_data.manifest') IS NULL"):
                raise NotSetUp("Bulla is not set up in this database: run bulla init") from None
            raise OperationalError(
                "the bulla extension was dropped, and the data is still there: run bulla init"
            ) from None


class NotSetUp(OperationalError):
    pass


READING = "ISOLATION LEVEL REPEATABLE READ READ ONLY"
# A writer locks its devices and must then see what the writer before it committed.
WRITING = "ISOLATION LEVEL READ COMMITTED"
