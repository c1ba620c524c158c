"""Reading the server's ordinary tables, whole, so that it learns nothing of the query."""

from typing import Any, NamedTuple

import pyarrow as pa
from psycopg import sql

from pgbulla.errors import AlteredError
from pgbulla.server.connection import Ahead, Server
from pgbulla.server.replies import expecting

MOST_BYTES = 1 << 30
# These styles read the same whatever the private PostgreSQL's settings are.
_STYLES = [
    f"SET LOCAL {setting}"
    for setting in ("DateStyle = ISO", "IntervalStyle = iso_8601", "extra_float_digits = 3")
]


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
    tables = [OrdinaryTable(*row) for row in server.rows(query) if len(row) == 5]
    for table in tables:
        lists = isinstance(table.columns, list) and isinstance(table.types, list)
        texts = [table.schema, table.name, *table.columns, *table.types] if lists else [None]
        if not all(type(t) is str for t in texts) or not 0 < len(table.types) == len(table.columns):
            raise AlteredError("the server's list of its tables is malformed")
    return tables


def whole_ahead(table: OrdinaryTable) -> Ahead:
    query = sql.SQL("SELECT * FROM {}").format(sql.Identifier(table.schema, table.name))
    return Ahead((table.schema, table.name), [*_STYLES, query.as_string()], MOST_BYTES)


def read_whole(server: Server, table: OrdinaryTable) -> tuple[list[Any], list[pa.Array]]:
    """Each column's name, type and modifier, and the text of its values."""
    name, statements, most = whole_ahead(table)
    if (result := server.answered(name)) is None:
        with expecting(most):
            result = server.script(statements)[-1]
    fields, rows = range(result.nfields), range(result.ntuples)
    shape = [
        ((result.fname(at) or b"").decode(), result.ftype(at), result.fmod(at)) for at in fields
    ]
    return shape, [pa.array([result.get_value(n, at) for n in rows], pa.binary()) for at in fields]
