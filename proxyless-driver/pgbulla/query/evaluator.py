"""The private PostgreSQL as queries use it. It stores no row: its tables pull from the driver."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cached_property
from typing import Any

import psycopg
from tzlocal import get_localzone_name

from pgbulla.errors import OperationalError
from pgbulla.manifest.state import Manifest, Table
from pgbulla.postgres.channel import Channel, Parts
from pgbulla.postgres.connection import PATIENCE
from pgbulla.postgres.limits import Limits, confine
from pgbulla.postgres.private import PrivateServer
from pgbulla.postgres.spare import private_server
from pgbulla.query.plan.lexer import quote
from pgbulla.query.plan.values import Zone

_BYTE_ORDERS = ["C", "POSIX", "C.UTF-8", "C.utf8", "ucs_basic"]


def default_time_zone() -> str:
    return os.environ.get("PGTZ") or get_localzone_name() or "UTC"


class Evaluator:
    """`tables` has each Bulla table, by the OID of its foreign table."""

    # What SQL calls the tables that it makes. Those of `bulla serve` are of another kind.
    kind = "FOREIGN TABLE"

    def __init__(
        self, locale: Mapping[str, str], time_zone: str, server: PrivateServer | None = None
    ) -> None:
        self._server, self._locale = server or private_server(locale), locale
        self._connection, self._busy = self._server.connect("analyst"), False
        self._connection.channel = self.channel = Channel(self._server.directory)
        self.tables: dict[int, Table] = {}
        self.zones: dict[str, Zone | None] = {}
        self.run("SET DateStyle = 'ISO, MDY'; SET search_path = public")
        self.connection.execute(psycopg.sql.SQL("SET TimeZone = {}").format(time_zone))

    def close(self) -> None:
        self._connection.close()
        self.channel.close()
        self._server.close()

    def confine(self, limits: Limits) -> None:
        confine(self._server, self.connection, limits)

    def cancel(self) -> None:
        """Any thread may call this."""
        self._connection.cancel_safe(timeout=PATIENCE)

    @property
    def broken(self) -> bool:
        return self._connection.broken

    @property
    def connection(self) -> psycopg.Connection[Any]:
        """Waits for what start() has sent, and raises its error. A lost link shows on use."""
        if self._busy:
            results, self._busy = list(iter(self._connection.pgconn.get_result, None)), False
            for result in results:
                if result.status == psycopg.pq.ExecStatus.FATAL_ERROR and not self.broken:
                    raise psycopg.errors.error_from_result(result)
        return self._connection

    def start(self, script: str) -> None:
        """Like run(), without waiting: the private PostgreSQL works while this process goes on."""
        # A COPY that an interrupt has cut short would give results without end.
        if self.connection.pgconn.transaction_status == psycopg.pq.TransactionStatus.ACTIVE:
            self._connection.hang_up()
        # In this order, an interrupt leaves no result that nobody waits for.
        idle, self._busy = self.connection, True
        idle.pgconn.send_query(script.encode())

    def run(self, script: str) -> None:
        self.connection.execute(script.encode())

    def rows(self, query: str, *params: Any) -> list[Any]:
        """For our own queries, in which $1 is a parameter and % is only an operator."""
        with psycopg.RawCursor(self.connection) as cursor:
            return cursor.execute(query.encode(), params or None, binary=True).fetchall()

    def statement_timeout(self) -> timedelta:
        query = "SELECT setting::bigint FROM pg_settings WHERE name = 'statement_timeout'"
        return timedelta(milliseconds=self.rows(query)[0][0])

    @cached_property
    def functions(self) -> dict[str, int]:
        """The OIDs of those that setup.sql makes."""
        query = "SELECT proname::text, oid FROM pg_proc WHERE pronamespace = $1::text::regnamespace"
        return dict(self.rows(query, "bulla_private"))

    @cached_property
    def byte_orders(self) -> set[int]:
        """The OIDs of the collations that sort text by its bytes."""
        locale = self._locale
        bytewise = locale.get("lc-collate") in _BYTE_ORDERS and "icu-locale" not in locale
        query = "SELECT oid FROM pg_collation WHERE collname = ANY ($1)"
        return {oid for (oid,) in self.rows(query, _BYTE_ORDERS + ["default"] * bytewise)}

    def mirror(self, manifest: Manifest) -> None:
        """Keeps a foreign table for each of the manifest's."""
        if len(self.tables) == len(manifest.tables) and all(
            manifest.tables.get(table.name) is table for table in self.tables.values()
        ):
            return
        kept, tables = {}, dict(manifest.tables)
        with self.changing():
            for oid, was in self.tables.items():
                new = tables.get(was.name)
                if new and (new.uuid, new.schema) == (was.uuid, was.schema):
                    kept[oid] = tables.pop(was.name)
                else:
                    self.drop_table("public", was.name)
            for name, table in tables.items():
                columns = [(column.name, str(column.type)) for column in table.schema.columns]
                kept[self.create_table("public", name, columns)] = table
                self._comment(table)
            self.tables = kept

    def _comment(self, table: Table) -> None:
        relation, schema = f"public.{quote(table.name)}", table.schema
        targets = {c.id: f"COLUMN {relation}.{quote(c.name)}" for c in schema.columns}
        for id, text in schema.comments.items():
            target = targets[id] if id else f"{self.kind} {relation}"
            self.run(f"COMMENT ON {target} IS {psycopg.sql.quote(text, self.connection)}")

    @contextmanager
    def changing(self) -> Iterator[None]:
        """A transaction that makes or drops tables."""
        try:
            with self.connection.transaction():
                yield
        except BaseException as error:
            # After an interrupt, what is there need not be what the driver has noted.
            if not isinstance(error, Exception):
                self._connection.hang_up()
            raise

    def create_table(self, schema: str, name: str, columns: list[tuple[str, str]]) -> int:
        """Returns its OID."""
        relation = f"{quote(schema)}.{quote(name)}"
        listed = ", ".join(f"{quote(column)} {type}" for column, type in columns)
        self.run(self._creation(relation, listed))
        return int(self.rows("SELECT $1::text::regclass::oid", relation)[0][0])

    def drop_table(self, schema: str, name: str) -> None:
        self.run(f"DROP {self.kind} {quote(schema)}.{quote(name)} CASCADE")

    def _creation(self, relation: str, columns: str) -> str:
        return f"CREATE FOREIGN TABLE {relation} ({columns}) SERVER driver"

    @contextmanager
    def transaction(self, script: str = "BEGIN") -> Iterator[None]:
        """All that is changed in it is gone afterwards."""
        try:
            self.start(script)
            yield
        except psycopg.errors.DiskFull as error:
            raise OperationalError(
                f"the private PostgreSQL is out of space ({error.diag.message_primary}): narrow the"
                " query, or set BULLA_SCRATCH to a roomier directory that may hold plaintext"
            ) from None
        finally:
            with suppress(psycopg.Error):
                _ = self.connection
            with suppress(psycopg.OperationalError):
                self.start("ROLLBACK")

    @contextmanager
    def answering(self, answer: Callable[[bytes], Parts]) -> Iterator[None]:
        """For one transaction. What `answer` raises is raised in place of the statement's error."""
        channel = self.channel
        channel.clear()
        channel.answer, channel.failure = answer, None
        try:
            yield
        except psycopg.Error:
            if not channel.failure:
                raise
        finally:
            channel.answer, channel.failure, failure = None, None, channel.failure
        if failure:
            raise failure
