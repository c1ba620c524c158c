"""The server's ordinary tables in a query. They are not checked, and each is read whole.

Each is a foreign table of the private PostgreSQL too. Its rows can come only through a scan that
the wrapper has named, so none can be read without the verdict listing it.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass

import psycopg
import pyarrow as pa

from pgbulla.errors import NotSupportedError
from pgbulla.model.schema import MAX_NAME_BYTES
from pgbulla.query.evaluator import Evaluator
from pgbulla.query.plan.lexer import quote
from pgbulla.server.connection import Server
from pgbulla.server.ordinary import OrdinaryTable, ordinary_tables, read_whole

_TYPE_NAME = re.compile(r'("char"|[a-z0-9_ ]+)(\(\d+(,-?\d+)?\))?( with(out)? time zone)?(\[\])?')
_OURS = re.compile("bulla_|pg_|information_schema$")


class Redefined(Exception):
    """The server's table is no longer as it was when its foreign table was made."""


def missing_tables(error: psycopg.errors.UndefinedTable, names: Collection[str]) -> set[str]:
    """Those of a query's names that PostgreSQL has just missed as a table.

    No other may be declared: the server chooses definitions, so it could tell by a refusal, or by
    a delay, which of its tables are named like a word of the query.
    """
    message = error.diag.message_primary or ""
    return {name for name in names if f'"{name}"' in message or f'.{name}"' in message}


@dataclass
class Ordinary:
    """`types` are OIDs. `shape` and `count` are as it was last read."""

    table: OrdinaryTable
    types: list[int]
    shape: object = None
    count: int | None = None


class OrdinaryTables:
    """Those that a connection's queries have named, by the OID of the foreign table."""

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator
        self.by_oid: dict[int, Ordinary] = {}

    @property
    def names(self) -> set[str]:
        return {each.table.name for each in self.by_oid.values()}

    def forget(self) -> None:
        if self.by_oid:
            self.define([])

    def learn(self, server: Server, names: Collection[str]) -> set[str]:
        """Returns those that name a table. The server lists all its tables, so it is told none."""
        self.define([table for table in ordinary_tables(server) if table.name in names])
        return self.names

    def define(self, tables: list[OrdinaryTable]) -> None:
        evaluator, made = self._evaluator, {}
        tables = [table for table in tables if not _OURS.match(table.schema)]
        with evaluator.changing():
            for old in self.by_oid.values():
                evaluator.drop_table(old.table.schema, old.table.name)
            for table in tables:
                types = self._checked_types(table)
                evaluator.run(f"CREATE SCHEMA IF NOT EXISTS {quote(table.schema)}")
                columns = list(zip(table.columns, table.types, strict=True))
                made[evaluator.create_table(table.schema, table.name, columns)] = Ordinary(
                    table, types
                )
            # What is built in comes first, and then Bulla's tables.
            path = ["public", *(table.schema for table in tables if table.visible)]
            evaluator.run(f"SET search_path = {', '.join(map(quote, path))}")
            self.by_oid = made

    def _checked_types(self, table: OrdinaryTable) -> list[int]:
        """The definition is the server's. A long name would be cut, and a type must be only one."""
        for name in (table.schema, table.name, *table.columns):
            if not 0 < len(name.encode()) <= MAX_NAME_BYTES:
                raise NotSupportedError(f"the server lists {table.name} with an impossible name")
        oids = []
        for type in table.types:
            query = "SELECT oid FROM pg_type WHERE oid = to_regtype($1) AND oid < 10000"
            if not (found := _TYPE_NAME.fullmatch(type) and self._evaluator.rows(query, type)):
                raise NotSupportedError(f"a column of {table.name} has the unknown type {type!r}")
            oids.append(found[0][0])
        return oids

    def read(self, server: Server, oid: int) -> list[pa.Array]:
        """The text of each column."""
        known = self.by_oid[oid]
        try:
            shape, texts = read_whole(server, known.table)
        except psycopg.errors.UndefinedTable:
            if known.shape is None:
                raise
            raise Redefined from None
        if known.shape not in (None, shape):
            raise Redefined
        if [name for name, *_ in shape] != known.table.columns:
            raise NotSupportedError(
                f"the server sent other columns of {known.table.name} than it has"
            )
        known.shape, known.count = shape, len(texts[0])
        return texts
