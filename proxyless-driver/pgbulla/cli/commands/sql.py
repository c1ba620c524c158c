"""Run SQL, and check each answer."""

import argparse
import sys
import time
from pathlib import Path

from psycopg import sql

from pgbulla.cli import UsageError, add_connection_options, say
from pgbulla.cli.output import Printer, add_output_options
from pgbulla.dbapi.connection import Connection, connect
from pgbulla.errors import NotSupportedError
from pgbulla.execute import Demands, Executor
from pgbulla.execute.evidence import Evidence, RecordingSession
from pgbulla.plan.statement import Statement, split
from pgbulla.read.session import Session
from pgbulla.verdict import LEVELS

_POLL_SECONDS = 0.5


def configure(parser: argparse.ArgumentParser) -> None:
    add_connection_options(parser)
    parser.add_argument("query", nargs="?", default="-", help="statements; default: stdin")
    parser.add_argument("--verify", choices=LEVELS, default="complete", help="the least to prove")
    parser.add_argument(
        "--max-staleness", metavar="INTERVAL", help="fail if a device's newest seal is older"
    )
    add_output_options(parser)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--proof", type=Path, metavar="FILE", help="save the answer's evidence")
    mode.add_argument("--follow", action="store_true", help="go on printing rows as seals arrive")
    parser.add_argument("--new-only", action="store_true", help="follow, without the existing rows")


def run(args: argparse.Namespace) -> None:
    statements = split(sys.stdin.read() if args.query == "-" else args.query)
    follow = args.follow or args.new_only
    if not statements:
        raise UsageError("there is no statement to run")
    if (follow or args.proof) and [statement.verb for statement in statements] != ["select"]:
        raise UsageError("--follow and --proof take a single query")
    printer = Printer(args, follow)
    if args.proof:
        _prove(args, statements[0], printer)
        return
    demands = {"verify": args.verify, "max_staleness": args.max_staleness}
    with connect(args.dsn, keys=args.keys, **demands) as connection:
        if follow:
            _follow(connection, statements[0], printer, args.new_only)
        statuses = [run_statement(connection, s, printer, args.format) for s in statements]
    # Only now are the inserts committed.
    for status in filter(None, statuses):
        say(status)


def run_statement(
    connection: Connection, statement: Statement, printer: Printer, format: str
) -> str | None:
    """Prints any answer, or else returns the statement's status."""
    executor = connection.executor
    if statement.verb == "select" and format != "parquet":
        with executor.ready(statement, None, connection.demands()) as ready:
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
        printer.query(executor.evaluator.connection, query.as_string())
    return None


def _follow(connection: Connection, statement: Statement, printer: Printer, new_only: bool) -> None:
    follower, shown = connection.follower(statement.text, None, new_only), None
    while True:
        with follower.news() as ready:
            printer.query(connection.executor.evaluator.connection, statement.text)
        if (sealed := ready.verdict.tables[0].devices) != shown:
            printer.verdict(ready.verdict)
            shown = sealed
        time.sleep(_POLL_SECONDS)


def _prove(args: argparse.Namespace, statement: Statement, printer: Printer) -> None:
    evidence = Evidence(statement.text)
    with Session.connect(args.dsn, args.keys) as session:
        executor = Executor(RecordingSession(session.server, session.keyring, evidence))
        with Connection(executor, Demands(max_staleness=args.max_staleness)) as connection:
            with executor.ready(statement, None, connection.demands()) as ready:
                if ready.verdict.unverified:
                    names = ", ".join(ready.verdict.unverified)
                    raise NotSupportedError(f"nothing can be proved of an ordinary table: {names}")
                clock = "SELECT current_setting('TimeZone'), now()"
                [(evidence.time_zone, now)] = executor.evaluator.rows(clock)
                evidence.now = now.isoformat()
                printer.query(executor.evaluator.connection, ready.statement.text)
            evidence.save(args.proof)
            printer.verdict(ready.verdict)
