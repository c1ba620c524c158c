"""COPY. The private PostgreSQL reads and writes its formats, so the object in use is psycopg's own.

Rows that come in wait in a temporary table there, and an INSERT then takes them. Rows that go out
are the answer to a query.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import psycopg
from psycopg.pq import TransactionStatus

from pgbulla.errors import NotSupportedError, ProgrammingError
from pgbulla.query.executor import Demands, Executor
from pgbulla.query.insert import give_defaults
from pgbulla.query.plan.lexer import outermost, quote, starts
from pgbulla.query.plan.statement import Params, parse, split, table_name
from pgbulla.query.relations.stored import column_texts
from pgbulla.query.relations.texts import insertion

if TYPE_CHECKING:
    from pgbulla.dbapi.cursor import Cursor


class _Unread(Exception):
    """Makes psycopg cancel a COPY whose rows were not all read."""


class _Parts(NamedTuple):
    """`source` is a query in brackets, or the list of a table's columns. `rest` starts at STDIN."""

    table: str | None
    source: str
    incoming: bool
    rest: str


def _parts(text: str) -> _Parts:
    found = split(text)
    if [statement.verb for statement in found] != ["copy"]:
        raise ProgrammingError("copy() takes a single COPY statement")
    text, tokens, table = found[0].text, found[0].tokens[1:], None
    if not starts(tokens, "("):
        table, tokens = table_name(tokens)
    at = next((at for at, token in outermost(tokens) if token.means("from", "to")), len(tokens))
    incoming = starts(tokens[at:], "from", "stdin") and table is not None
    if not (incoming or starts(tokens[at:], "to", "stdout")):
        raise NotSupportedError(
            "write: COPY table FROM STDIN, COPY table TO STDOUT or COPY (query) TO STDOUT"
        )
    source = text[tokens[0].start : tokens[at - 1].end] if at else ""
    return _Parts(table, source, incoming, text[tokens[at + 1].start :])


@contextmanager
def copying(
    cursor: "Cursor", text: str, params: Params, demands: Demands
) -> Iterator[psycopg.Copy]:
    parts = _parts(text)
    with cursor.connection.using() as executor:
        cursor.connection.starting("copy")
        run = _copy_in if parts.incoming else _copy_out
        with run(cursor, executor, parts, params, demands) as copy:
            cursor.connection.streaming = True
            try:
                yield copy
            finally:
                cursor.connection.streaming = False


def _named(table: str, params: Params) -> str:
    return quote(table if params is None else table.replace("%", "%%"))


@contextmanager
def _copy_in(
    cursor: "Cursor", executor: Executor, parts: _Parts, params: Params, demands: Demands
) -> Iterator[psycopg.Copy]:
    assert parts.table
    name, evaluator = quote(parts.table), executor.evaluator
    # This brings the table's definition up to date.
    if parts.table in executor.relations.catalog.tables:
        executor.refresh(mirrored=True)
    else:
        cursor.run(parse(f"SELECT FROM public.{name} LIMIT 0"), [None], demands)
    shape = f"(LIKE public.{name} INCLUDING DEFAULTS)"
    if reference := executor.relations.catalog.tables.get(parts.table):
        written = ", ".join(quote(each.name) for each in reference.columns if not each.generated)
        row = f"(SELECT (NULL::public.{name}).*) AS blank"
        shape = f"AS SELECT {parts.source[1:-1] or written}\nFROM {row} LIMIT 0"
    evaluator.run(f"CREATE TEMPORARY TABLE {name} {shape}")
    try:
        if table := executor.session.manifest.tables.get(parts.table):
            give_defaults(executor, table, "pg_temp")
        statement = f"COPY pg_temp.{_named(parts.table, params)} {parts.source} FROM {parts.rest}"
        with evaluator.connection.cursor().copy(statement.encode(), params) as copy:
            yield copy
        if reference:
            texts = column_texts(evaluator, f"TABLE pg_temp.{name}")
            insert, values = insertion(executor, parts.table, reference, texts)
            cursor.run(insert, [values], demands)
        else:
            cursor.run(parse(f"INSERT INTO public.{name} TABLE pg_temp.{name}"), [None], demands)
        cursor.statusmessage = f"COPY {cursor.rowcount}"
    finally:
        with suppress(psycopg.OperationalError):
            evaluator.run(f"DROP TABLE pg_temp.{name}")


@contextmanager
def _copy_out(
    cursor: "Cursor", executor: Executor, parts: _Parts, params: Params, demands: Demands
) -> Iterator[psycopg.Copy]:
    query = parts.source
    if parts.table:
        query = f"(SELECT {query[1:-1] or '*'}\nFROM {_named(parts.table, params)})"
    if not (inner := parse(query[1:-1])).tokens or inner.verb != "select":
        raise NotSupportedError("COPY (...) TO takes a query")

    def plan(private: psycopg.Connection[Any]) -> psycopg.Cursor[Any]:
        """This may be repeated until the tables are known, which a COPY under way could not be."""
        empty = f"SELECT FROM {query} answer WHERE false"
        psycopg.ClientCursor(private).execute(empty.encode(), params)
        return private.cursor()

    statement, finished = f"COPY {query} TO {parts.rest}".encode(), False
    with (
        executor.running(inner, demands, plan) as (private, running),
        suppress(_Unread),
        private.copy(statement, params) as copy,
    ):
        yield copy
        # The status is another if rows are left, or if the caller has caught the COPY's error.
        finished = private.connection.info.transaction_status == TransactionStatus.INTRANS
        if not finished:
            raise _Unread
    if finished:
        cursor.rowcount, cursor.verdict = private.rowcount, running.verdict
        cursor.statusmessage = f"COPY {cursor.rowcount}"
