"""Reading the server's ordinary tables, whole, so that it learns nothing of the query."""

from collections.abc import Iterator
from typing import NamedTuple

from psycopg import sql
from psycopg.abc import Buffer

from pgbulla.server.connection import Server


class OrdinaryTable(NamedTuple):
    """`visible` says that the server's search path finds it by its bare name."""

    schema: str
    name: str
    visible: bool
    columns: list[str]
    types: list[str]


def ordinary_tables(server: Server) -> list[OrdinaryTable]:
    """A column of a type that is not built in is read as its domain's base type, or as text."""
    query = """
        SELECT n.nspname::text, c.relname::text, pg_table_is_visible(c.oid),
               array_agg(a.attname::text ORDER BY a.attnum),
               array_agg(CASE WHEN t.oid < 10000 THEN format_type(t.oid, a.atttypmod)
                              WHEN t.typbasetype BETWEEN 1 AND 9999
                                  THEN format_type(t.typbasetype, t.typtypmod)
                              ELSE 'text' END ORDER BY a.attnum)
        FROM pg_class c
        JOIN pg_namespace n ON n.oid = c.relnamespace
        JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
        JOIN pg_type t ON t.oid = a.atttypid
        WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f')
          AND n.nspname !~ '^(pg_|information_schema$|bulla_data$)'
        GROUP BY c.oid, 1, 2
    """
    return [OrdinaryTable(*row) for row in server.rows(query)]


def copy_out(server: Server, table: OrdinaryTable) -> Iterator[Buffer]:
    server.rows("SET LOCAL DateStyle = ISO")
    server.rows("SET LOCAL IntervalStyle = iso_8601")
    server.rows("SET LOCAL extra_float_digits = 3")
    statement = sql.SQL("COPY (SELECT {} FROM {}) TO STDOUT").format(
        sql.SQL(", ").join(map(sql.Identifier, table.columns)),
        sql.Identifier(table.schema, table.name),
    )
    with server.connection.cursor() as cursor, cursor.copy(statement) as copy:
        yield from copy
