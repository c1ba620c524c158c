"""Running one statement for `bulla sql` and its shell."""

from psycopg import sql

from pgbulla.cli import say
from pgbulla.cli.output import Printer
from pgbulla.dbapi.connection import Connection
from pgbulla.query.plan.statement import Statement


def run_statement(
    connection: Connection, statement: Statement, printer: Printer, format: str
) -> str | None:
    """Prints any answer, or else returns the statement's status."""
    if statement.verb == "select" and format != "parquet":
        with (
            connection.using() as executor,
            executor.ready(statement, None, connection.demands()) as ready,
        ):
            executor.evaluator.run("SET TRANSACTION READ ONLY")
            printer.query(executor.evaluator.connection, ready.statement.text)
        printer.verdict(ready.verdict)
        return None
    cursor = connection.execute(statement.text)
    for notice in cursor.notices:
        say(f"note: {notice}")
    if cursor.description is None:
        if cursor.verdict and (cursor.verdict.unverified or cursor.verdict.sampled):
            printer.verdict(cursor.verdict)
        return cursor.statusmessage
    if cursor.verdict:
        printer.parquet(cursor.result)
        printer.verdict(cursor.verdict)
    else:
        lines, name = [row[0] for row in cursor], sql.Identifier(cursor.description[0].name)
        query = sql.SQL("SELECT unnest({}::text[]) AS {}").format(lines, name)
        with connection.using() as executor:
            printer.query(executor.evaluator.connection, query.as_string())
    return None
