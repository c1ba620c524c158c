"""All the SQL that is sent to the server. Nothing that comes back from here is checked yet."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Self

import psycopg

from pgbulla.errors import OperationalError


class Server:
    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self.connection = connection

    @classmethod
    def connect(cls, dsn: str | None = None, **options: Any) -> Self:
        """Prepares no statement, since a pooler may give each transaction another backend."""
        dsn = os.environ.get("BULLA_DSN", "") if dsn is None else dsn
        options = {"client_encoding": "UTF8", "fallback_application_name": "bulla"} | options
        return cls(psycopg.connect(dsn, autocommit=True, prepare_threshold=None, **options))

    @property
    def address(self) -> str:
        """As the client names it: the server has no say in this."""
        info = self.connection.info
        return f"{info.host}:{info.port}/{info.dbname}"

    def close(self) -> None:
        self.connection.close()

    def rows(self, query: str, params: Sequence[Any] = ()) -> list[Any]:
        cursor = self.connection.execute(query.encode(), params or None, binary=True)
        return cursor.fetchall() if cursor.pgresult and cursor.pgresult.nfields else []

    @contextmanager
    def transaction(self, mode: str, lock: str = "ACCESS SHARE") -> Iterator[None]:
        """Whatever drops or rewrites a table locks the manifest, so this one lock covers all."""
        try:
            try:
                self.connection.execute(
                    f"BEGIN {mode}; LOCK bulla_data.manifest IN {lock} MODE".encode()
                )
            except (psycopg.errors.UndefinedTable, psycopg.errors.InvalidSchemaName):
                raise NotSetUp("Bulla is not set up in this database: run bulla init") from None
            yield
            self.connection.commit()
        except BaseException:
            with suppress(psycopg.Error):
                self.connection.rollback()
            raise


class NotSetUp(OperationalError):
    pass


READING = "ISOLATION LEVEL REPEATABLE READ READ ONLY"
# A writer locks its devices and must then see what the writer before it committed.
WRITING = "ISOLATION LEVEL READ COMMITTED"
