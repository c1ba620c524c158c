"""Running one statement for `bulla sql` and its shell."""

from collections.abc import Generator
from contextlib import closing
from functools import partial
from itertools import chain
from typing import Any

import psycopg
from psycopg import sql

from pgbulla.cli import say
from pgbulla.cli.output import Printer, parquet
from pgbulla.dbapi.connection import Connection
from pgbulla.query.executor import WRITING
from pgbulla.query.plan.statement import Statement

# An answer up to this size is printed only once all of it is checked. A longer one streams.
_HELD_BYTES = 8 << 20
_TYPE = """
    SELECT CASE typtype WHEN 'p' THEN 'text' ELSE format_type(oid, -1) END
    FROM pg_type WHERE oid = %s
"""


def run_statement(
    connection: Connection, statement: Statement, printer: Printer, format: str
) -> str | None:
    """Prints any answer, or else returns the statement's status."""
    if statement.verb == "select" and format != "parquet":
        start = partial(_started, printer, statement.text)
        with (
            connection.using() as executor,
            executor.running(statement, connection.demands(), start) as ((first, rest), query),
            closing(rest),
        ):
            printer.write(chain(first, rest))
        printer.verdict(query.verdict)
        return None
    cursor = connection.execute(statement.text)
    for notice in cursor.notices:
        say(f"note: {notice}")
    if cursor.description is None:
        if cursor.verdict and (cursor.verdict.unverified or cursor.verdict.sampled):
            printer.verdict(cursor.verdict)
        return cursor.statusmessage
    if cursor.verdict and format == "parquet":
        printer.write([parquet(cursor.result)])
    else:
        with connection.using() as executor:
            private = executor.evaluator.connection
            printer.write(printer.render(private, _as_query(private, cursor.result.cursor)))
    if cursor.verdict:
        printer.verdict(cursor.verdict)
    return cursor.statusmessage if statement.verb in WRITING else None


def _as_query(private: psycopg.Connection[Any], cursor: psycopg.Cursor[Any]) -> str:
    """One that gives these rows again, for the printer. Values of a pseudo-type become text."""
    result, columns = cursor.pgresult, []
    assert result
    for at, column in enumerate(cursor.description or ()):
        [(type,)] = private.execute(_TYPE, [column.type_code])
        values = (result.get_value(row, at) for row in range(result.ntuples))
        texts = [None if value is None else value.decode() for value in values]
        parts = texts, sql.SQL(type), sql.Identifier(column.name)
        columns.append(sql.SQL("unnest({}::text[])::{} AS {}").format(*parts).as_string())
    return f"SELECT {', '.join(columns)}"


def _started(
    printer: Printer, query: str, private: psycopg.Connection[Any]
) -> tuple[list[bytes], Generator[bytes, None, None]]:
    first, size, rest = [], 0, printer.render(private, query)
    for part in rest:
        first.append(part)
        if (size := size + len(part)) >= _HELD_BYTES:
            break
    return first, rest
