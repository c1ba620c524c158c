"""Running SQL on the private PostgreSQL, whose tables are empty between statements."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import psycopg
import pyarrow as pa
from psycopg.abc import Buffer
from tzlocal import get_localzone_name

from pgbulla.core.rows import COPY_HEADER, COPY_TRAILER, binary_copy
from pgbulla.errors import NotSupportedError, OperationalError
from pgbulla.manifest.state import Manifest, Table
from pgbulla.postgres.limits import Limits, confine
from pgbulla.postgres.private import PrivateServer, template
from pgbulla.query.plan.aggregate import WEIGHT
from pgbulla.query.plan.expression import Catalog
from pgbulla.query.plan.lexer import quote
from pgbulla.query.plan.scans import Node
from pgbulla.query.plan.statement import Params, Statement
from pgbulla.server.ordinary import OrdinaryTable

_TYPE_NAME = re.compile(r'("char"|[a-z0-9_ ]+)(\(\d+(,-?\d+)?\))?( with(out)? time zone)?(\[\])?')


def default_time_zone() -> str:
    return os.environ.get("PGTZ") or get_localzone_name() or "UTC"


class Evaluator:
    def __init__(self, locale: Mapping[str, str], time_zone: str) -> None:
        self._server = PrivateServer(template(locale))
        self._connection, self._busy = self._server.connect("analyst"), False
        self._shadows: dict[str, Table] = {}
        self.run("SET DateStyle = 'ISO, MDY'; SET search_path = public")
        self.connection.execute(psycopg.sql.SQL("SET TimeZone = {}").format(time_zone))

    def close(self) -> None:
        self._connection.close()
        self._server.close()

    def confine(self, limits: Limits) -> None:
        confine(self._server, self.connection, limits)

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

    @cached_property
    def catalog(self) -> Catalog:
        [(volatile, aggregates)] = self.rows(
            "SELECT array_agg(proname::text) FILTER (WHERE provolatile = 'v'),"
            " array_agg(proname::text) FILTER (WHERE prokind = 'a') FROM pg_proc"
        )
        return Catalog(frozenset([*volatile, "statement_timestamp"]), frozenset(aggregates))

    def mirror(self, manifest: Manifest) -> None:
        """Keeps, for each table, a shadow, a table for partial aggregates, and its roster."""
        try:
            self._mirror(manifest)
        except BaseException as error:
            # After an interrupt, what is there need not be what `_shadows` says.
            if not isinstance(error, psycopg.Error):
                self._connection.hang_up()
            raise

    def _mirror(self, manifest: Manifest) -> None:
        for name, was in list(self._shadows.items()):
            new = manifest.tables.get(name)
            if new is not was and not (new and _continues(new, was)):
                schemas = ("public", "bulla_partial", "bulla_roster")
                self.run(f"DROP TABLE {', '.join(f'{s}.{quote(name)}' for s in schemas)}")
                del self._shadows[name]
        for name, table in manifest.tables.items():
            old = self._shadows.get(name)
            if table is not old:
                with self.connection.transaction():
                    if not old:
                        self.run(_definitions(table))
                    first = len(old.roster) if old else 0
                    numbers = pa.array(range(first, len(table.roster)), pa.int32())
                    names = [table.schema.device.name, WEIGHT]
                    added = pa.record_batch([table.device_values[first:], numbers], names=names)
                    self.load(f"bulla_roster.{quote(name)}", [added])
                self._shadows[name] = table

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All that is loaded in it is gone afterwards."""
        try:
            self.start("BEGIN")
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
    def attempt(self) -> Iterator[None]:
        """An error inside leaves the transaction usable."""
        self.start("SAVEPOINT attempt")
        try:
            yield
        except psycopg.Error:
            self.run("ROLLBACK TO attempt")
            raise

    def explain(self, statement: Statement, params: Params) -> Node:
        query = f"EXPLAIN (VERBOSE, COSTS OFF, FORMAT JSON)\n{statement.text}".encode()
        try:
            with self.attempt():
                [(plans,)] = self.connection.execute(query, params, binary=True).fetchall()
        except psycopg.Error as error:
            error.args = (re.sub(r"LINE (\d+)", lambda m: f"LINE {int(m[1]) - 1}", str(error)),)
            raise
        return dict(plans[0]["Plan"])

    def load(self, relation: str, batches: Iterable[pa.RecordBatch]) -> int:
        count = 0
        for batch in batches:
            if batch.num_rows:
                columns = ", ".join(map(quote, batch.schema.names))
                statement = f"COPY {relation} ({columns}) FROM STDIN (FORMAT binary)"
                self.copy_in(statement, [COPY_HEADER, binary_copy(batch), COPY_TRAILER])
                count += batch.num_rows
        return count

    def copy_in(self, statement: str, data: Iterable[Buffer]) -> None:
        with self.connection.cursor() as cursor, cursor.copy(statement.encode()) as copy:
            for part in data:
                copy.write(part)

    def create_ordinary(self, tables: Sequence[OrdinaryTable]) -> None:
        """The definitions are the server's, so names are quoted and types must be only types."""
        for table in tables:
            for type in table.types:
                if not (
                    _TYPE_NAME.fullmatch(type)
                    and self.rows("SELECT to_regtype($1)::oid", type)[0][0]
                ):
                    raise NotSupportedError(
                        f"a column of {table.name} has the unknown type {type!r}"
                    )
            columns = [
                f"{quote(c)} {type}" for c, type in zip(table.columns, table.types, strict=True)
            ]
            self.run(
                f"CREATE SCHEMA IF NOT EXISTS {quote(table.schema)}; CREATE UNLOGGED TABLE"
                f" {quote(table.schema)}.{quote(table.name)} ({', '.join(columns)})"
            )
        path = ["public", *(table.schema for table in tables if table.visible)]
        self.run(f"SET LOCAL search_path = {', '.join(map(quote, path))}")


def _continues(new: Table, was: Table) -> bool:
    return (new.uuid, new.schema) == (was.uuid, was.schema) and len(new.roster) >= len(was.roster)


def _definitions(table: Table) -> str:
    """A dropped column stops the planner from listing all columns as a scan's output."""
    schema, name = table.schema, quote(table.name)
    plain = [f"{quote(column.name)} {column.type}" for column in schema.columns]
    partial = [
        f"{quote(c.name)} bulla_partial.of_{c.type.name if c.type.exact else 'other'}"
        if c in schema.payload
        else definition
        for c, definition in zip(schema.columns, plain, strict=True)
    ]
    partial.append(f"{WEIGHT} bulla_partial.of_other")
    script = [
        f"CREATE UNLOGGED TABLE {place}.{name} ({', '.join(columns)}, bulla_dropped int);"
        f" ALTER TABLE {place}.{name} DROP bulla_dropped;"
        for place, columns in (("public", plain), ("bulla_partial", partial))
    ]
    device = f"{quote(schema.device.name)} {schema.device.type}"
    return "".join(script) + f"CREATE UNLOGGED TABLE bulla_roster.{name} ({device}, {WEIGHT} int)"
