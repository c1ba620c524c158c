"""bulla:// for SQLAlchemy's async engine.

SQLAlchemy calls a blocking driver from a greenlet, in which await_only() hands the wait to the
event loop. So the dialect is the same, and only the connection and the cursor differ.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

from sqlalchemy import URL, exc
from sqlalchemy.dialects.postgresql.psycopg import PGExecutionContext_psycopg
from sqlalchemy.engine import AdaptedConnection
from sqlalchemy.util import await_only

from pgbulla.dbapi.aio import AsyncConnection
from pgbulla.dbapi.cursor import Cursor
from pgbulla.dbapi.dialect import BullaDialect


class _Connection(AdaptedConnection):
    """Has the blocking connection's methods, each of which waits without blocking."""

    def __init__(self, connection: AsyncConnection) -> None:
        self._connection: Any = connection

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._connection.blocking, name)
        return partial(self.wait_for, found) if callable(found) else found

    def wait_for(self, work: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        return await_only(self._connection.call(work, *arguments, **options))

    def cursor(self) -> Cursor:
        return _Cursor(self)

    def close(self) -> None:
        await_only(self._connection.close())


class _Cursor(Cursor):
    def __init__(self, adapted: _Connection) -> None:
        blocking = adapted.driver_connection.blocking
        super().__init__(blocking, blocking.row_factory)
        self._wait_for = adapted.wait_for

    def execute(self, *arguments: Any, **options: Any) -> Self:
        self._wait_for(self._execute, *arguments, **options)
        return self

    def _execute(self, *arguments: Any, **options: Any) -> None:
        # SQLAlchemy fetches outside its greenlet, so the rows must be at hand by then.
        if super().execute(*arguments, **options).description is not None:
            iter(self)

    def executemany(self, *arguments: Any, **options: Any) -> None:
        self._wait_for(super().executemany, *arguments, **options)

    async def _async_soft_close(self) -> None:
        """SQLAlchemy awaits this after each statement. There is nothing to release."""


class _Context(PGExecutionContext_psycopg):
    def create_server_side_cursor(self) -> Any:
        """For AsyncConnection.stream(). The rows are all held, so that the verdict comes first."""
        return self._dbapi_connection.cursor()


class AsyncBullaDialect(BullaDialect):
    is_async = supports_server_side_cursors = supports_statement_cache = True
    execution_ctx_cls = _Context

    @classmethod
    def get_async_dialect_cls(cls, url: URL) -> type[Self]:
        return cls

    @classmethod
    def require_driver(cls, connection: object, *unused: object) -> None:
        if not isinstance(connection, _Connection):
            raise exc.ArgumentError(
                "an async bulla:// engine makes its own connections: any other could send queries"
                " and rows to the server in the clear"
            )

    def connect(self, *arguments: Any, **options: Any) -> Any:
        return _Connection(await_only(AsyncConnection.connect(*arguments, **options)))

    def get_driver_connection(self, connection: Any) -> Any:
        return connection.driver_connection

    def set_isolation_level(self, connection: Any, level: str) -> None:
        super().set_isolation_level(connection.driver_connection, level)
