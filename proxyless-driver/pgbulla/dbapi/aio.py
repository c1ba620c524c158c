"""The connection and the cursor for asyncio. Each runs its blocking namesake on a Worker."""

import asyncio
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import AbstractContextManager, asynccontextmanager, closing
from datetime import datetime, timedelta
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, ParamSpec, Self, TypeVar

import psycopg
import pyarrow as pa
from psycopg.abc import Buffer
from psycopg.rows import RowFactory

from pgbulla.dbapi.connection import Connection, connect
from pgbulla.dbapi.cursor import Cursor, Query
from pgbulla.dbapi.worker import Worker
from pgbulla.manifest.state import Table
from pgbulla.query.plan.statement import Params

if TYPE_CHECKING:
    import pandas

_Result = TypeVar("_Result")
_Arguments = ParamSpec("_Arguments")
# So many of a stream's rows cross from the worker at a time.
_STREAM_ROWS = 500


class _Shared:
    """An attribute that is the blocking object's."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type) -> Any:
        return self if instance is None else getattr(instance.blocking, self._name)

    def __set__(self, instance: Any, value: Any) -> None:
        setattr(instance.blocking, self._name, value)


class AsyncConnection:
    """Tasks that share one take turns. Cancelling a task cancels its query, but not its commit."""

    autocommit, row_factory = _Shared(), _Shared()
    closed, broken, in_transaction = _Shared(), _Shared(), _Shared()

    def __init__(self, blocking: Connection, worker: Worker) -> None:
        self.blocking, self._worker = blocking, worker

    @classmethod
    async def connect(cls, dsn: str | None = None, **options: Any) -> Self:
        """Takes what pgbulla.connect() does."""
        worker, made = Worker(), list[Connection]()
        try:
            await worker.call(lambda: made.append(connect(dsn, **options)), lambda: None)
        except BaseException:
            worker.close()
            for abandoned in made:
                abandoned.close()
            raise
        return cls(made[0], worker)

    async def call(
        self,
        work: Callable[_Arguments, _Result],
        /,
        *arguments: _Arguments.args,
        **options: _Arguments.kwargs,
    ) -> _Result:
        """Runs any code that uses `blocking`, off the event loop."""
        if self.closed:
            return work(*arguments, **options)
        return await self._worker.call(partial(work, *arguments, **options), self.blocking.cancel)

    @asynccontextmanager
    async def within(self, block: AbstractContextManager[_Result]) -> AsyncIterator[_Result]:
        """A `with` block whose start and end run off the event loop."""
        entered: list[_Result] = []
        try:
            await self.call(lambda: entered.append(block.__enter__()))
            yield entered[0]
        except BaseException as error:
            if entered:
                await self.call(block.__exit__, type(error), error, error.__traceback__)
            raise
        await self.call(block.__exit__, None, None, None)

    def cursor(self, *, row_factory: RowFactory[Any] | None = None) -> "AsyncCursor":
        return AsyncCursor(self, Cursor(self.blocking, row_factory or self.row_factory))

    async def execute(
        self,
        query: Query,
        params: Params = None,
        *,
        verify: str | None = None,
        max_staleness: timedelta | str | None = None,
    ) -> "AsyncCursor":
        cursor = self.cursor()
        return await cursor.execute(query, params, verify=verify, max_staleness=max_staleness)

    async def tables(self) -> Mapping[str, Table]:
        return await self.call(self.blocking.tables)

    async def latest(self, table: str, key: Any, at: datetime | str | None = None) -> Any:
        return await self.call(self.blocking.latest, table, key, at)

    async def versions(self, table: str, key: Any, at: datetime | str | None = None) -> list[Any]:
        return await self.call(self.blocking.versions, table, key, at)

    async def follow(
        self, query: Query, params: Params = None, *, new_only: bool = False, interval: float = 0.5
    ) -> AsyncGenerator[Any, None]:
        poll = await self.call(self.blocking.polling, query, params, new_only)
        while True:
            for row in await self.call(poll):
                yield row
            await asyncio.sleep(interval)

    def cancel(self) -> None:
        self.blocking.cancel()

    async def cancel_safe(self) -> None:
        await asyncio.to_thread(self.blocking.cancel)

    async def set_autocommit(self, value: bool) -> None:
        await self.call(setattr, self.blocking, "autocommit", value)

    async def commit(self) -> None:
        await self.call(self.blocking.commit)

    async def rollback(self) -> None:
        await self.call(self.blocking.rollback)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        async with self.within(self.blocking.transaction()):
            yield

    async def close(self) -> None:
        await self._end(self.blocking.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._end(partial(self.blocking.__exit__, *exception))

    async def _end(self, close: Callable[[], None]) -> None:
        try:
            await self.call(close)
        finally:
            if self.closed:
                self._worker.close()


class AsyncCursor:
    verdict, description, rowcount = _Shared(), _Shared(), _Shared()
    statusmessage, notices, closed = _Shared(), _Shared(), _Shared()
    arraysize, row_factory = _Shared(), _Shared()

    def __init__(self, connection: AsyncConnection, blocking: Cursor) -> None:
        self.connection, self.blocking, self._call = connection, blocking, connection.call

    async def execute(
        self,
        query: Query,
        params: Params = None,
        *,
        verify: str | None = None,
        max_staleness: timedelta | str | None = None,
    ) -> Self:
        execute = self.blocking.execute
        await self._call(execute, query, params, verify=verify, max_staleness=max_staleness)
        return self

    async def executemany(self, query: Query, params_seq: Iterable[Params]) -> None:
        await self._call(self.blocking.executemany, query, params_seq)

    async def stream(
        self,
        query: Query,
        params: Params = None,
        *,
        verify: str | None = None,
        max_staleness: timedelta | str | None = None,
    ) -> AsyncGenerator[Any, None]:
        rows = self.blocking.stream(query, params, verify=verify, max_staleness=max_staleness)
        async with self.connection.within(closing(rows)):
            while some := await self._call(list, islice(rows, _STREAM_ROWS)):
                for row in some:
                    yield row

    @asynccontextmanager
    async def copy(
        self,
        statement: Query,
        params: Params = None,
        *,
        verify: str | None = None,
        max_staleness: timedelta | str | None = None,
    ) -> AsyncIterator["AsyncCopy"]:
        block = self.blocking.copy(statement, params, verify=verify, max_staleness=max_staleness)
        async with self.connection.within(block) as copy:
            yield AsyncCopy(self.connection, copy)

    async def fetchone(self) -> Any:
        return await self._call(self.blocking.fetchone)

    async def fetchmany(self, size: int = 0) -> list[Any]:
        return await self._call(self.blocking.fetchmany, size)

    async def fetchall(self) -> list[Any]:
        return await self._call(self.blocking.fetchall)

    async def fetch_arrow(self) -> pa.Table:
        return await self._call(self.blocking.fetch_arrow)

    async def fetch_df(self) -> "pandas.DataFrame":
        return await self._call(self.blocking.fetch_df)

    async def __aiter__(self) -> AsyncIterator[Any]:
        rows: Iterator[Any] = await self._call(self.blocking.__iter__)
        for row in rows:
            yield row

    async def close(self) -> None:
        self.blocking.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


class AsyncCopy:
    def __init__(self, connection: AsyncConnection, blocking: psycopg.Copy) -> None:
        self.blocking, self._call, self.set_types = blocking, connection.call, blocking.set_types

    async def write(self, buffer: Buffer | str) -> None:
        await self._call(self.blocking.write, buffer)

    async def write_row(self, row: Sequence[Any]) -> None:
        await self._call(self.blocking.write_row, row)

    async def read(self) -> Buffer:
        return await self._call(self.blocking.read)

    async def read_row(self) -> tuple[Any, ...] | None:
        return await self._call(self.blocking.read_row)

    def rows(self) -> AsyncIterator[tuple[Any, ...]]:
        return self._each(self.blocking.rows())

    def __aiter__(self) -> AsyncIterator[Buffer]:
        return self._each(iter(self.blocking))

    async def _each(self, items: Iterator[_Result]) -> AsyncIterator[_Result]:
        while some := await self._call(list, islice(items, _STREAM_ROWS)):
            for item in some:
                yield item
