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
from pgbulla.query.plan.statement import Statement

# An answer up to this size is printed only once all of it is checked. A longer one streams.
_HELD_BYTES = 8 << 20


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
    if cursor.verdict:
        printer.write([parquet(cursor.result)])
        printer.verdict(cursor.verdict)
    else:
        lines, name = [row[0] for row in cursor], sql.Identifier(cursor.description[0].name)
        listing = sql.SQL("SELECT unnest({}::text[]) AS {}").format(lines, name)
        with connection.using() as executor:
            printer.write(printer.render(executor.evaluator.connection, listing.as_string()))
    return None


def _started(
    printer: Printer, query: str, private: psycopg.Connection[Any]
) -> tuple[list[bytes], Generator[bytes, None, None]]:
    first, size, rest = [], 0, printer.render(private, query)
    for part in rest:
        first.append(part)
        if (size := size + len(part)) >= _HELD_BYTES:
            break
    return first, rest
