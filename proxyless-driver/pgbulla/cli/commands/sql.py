"""Run SQL, and check each answer."""

import argparse
import shlex
import sys
import time
from functools import partial
from pathlib import Path

from pgbulla.cli import add_connection_options, say
from pgbulla.cli.output import Printer, add_output_options
from pgbulla.cli.statement import run_statement
from pgbulla.cli.usage import UsageError
from pgbulla.dbapi.connection import Connection, connect
from pgbulla.dbapi.export import export
from pgbulla.keyring.files import check_new
from pgbulla.owner.sharing import declare_disclosure
from pgbulla.query.disclosure import disclose
from pgbulla.query.evidence import Evidence, RecordingSession
from pgbulla.query.executor import Demands, Executor
from pgbulla.query.plan.statement import Statement, split
from pgbulla.query.proofs import record
from pgbulla.read.cache import DEFAULT_BYTES
from pgbulla.read.proofs import held, witness
from pgbulla.read.session import Session
from pgbulla.verify.verdict import LEVELS, counted

_POLL_SECONDS = 0.5


def configure(parser: argparse.ArgumentParser) -> None:
    add_connection_options(parser)
    parser.add_argument(
        "query", nargs="?", help="statements; default: a shell, or stdin if that is no terminal"
    )
    parser.add_argument("--verify", choices=LEVELS, default="complete", help="the least to prove")
    parser.add_argument(
        "--max-staleness", metavar="INTERVAL", help="fail if a device's newest seal is older"
    )
    parser.add_argument(
        "--no-ordinary-tables",
        dest="ordinary_tables",
        action="store_false",
        help="refuse the server's other tables, which are unverified",
    )
    parser.add_argument(
        "--as-sealed", action="store_true", help="show the data without its corrections"
    )
    parser.add_argument(
        "--own-part", action="store_true", help="take a table to mean what the grant has of it"
    )
    add_output_options(parser)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--proof", type=Path, metavar="FILE", help="save the answer's evidence")
    mode.add_argument("--follow", action="store_true", help="go on printing rows as seals arrive")
    mode.add_argument("--into", metavar="DSN", help="write the answer to a database that you trust")
    parser.add_argument(
        "--disclose", action="store_true", help="add the keys that an outsider needs to the proof"
    )
    parser.add_argument("--new-only", action="store_true", help="follow, without the existing rows")
    parser.add_argument("--table", metavar="NAME", help="the table that --into makes or refreshes")
    parser.add_argument("--schema", metavar="NAME", help="its schema; default: the search path's")


def run(args: argparse.Namespace) -> int | None:
    follow = args.follow or args.new_only
    single = follow or args.proof or args.into
    _check_into(args)
    if args.disclose and not args.proof:
        raise UsageError("--disclose goes with --proof FILE")
    demands = {
        "verify": args.verify,
        "max_staleness": args.max_staleness,
        "own_part": args.own_part,
    }
    demands |= {"ordinary_tables": args.ordinary_tables, "as_sealed": args.as_sealed}
    open_connection = partial(connect, args.dsn, keys=args.keys, **demands)
    if args.query is None and sys.stdin.isatty() and not single:
        # Loading readline may write to the terminal.
        from pgbulla.cli.shell import Shell

        if args.format == "parquet":
            raise UsageError("the shell cannot print parquet")
        return Shell(partial(open_connection, autocommit=True), Printer(args), args.format).run()
    statements = split(sys.stdin.read() if args.query in (None, "-") else args.query)
    if not statements:
        raise UsageError("there is no statement to run")
    if single and [statement.verb for statement in statements] != ["select"]:
        raise UsageError("--follow, --proof and --into take a single query")
    printer = Printer(args, follow)
    if args.proof:
        _prove(args, statements[0], printer)
        return None
    # A single statement has no later one to keep records for.
    with open_connection(cache=DEFAULT_BYTES * (len(statements) > 1)) as connection:
        if args.into:
            count, verdict = export(connection, statements[0], args.into, args.table, args.schema)
            say(f'wrote {counted(count, "row")} to "{args.table}"')
            printer.verdict(verdict)
            return None
        if follow:
            _follow(connection, statements[0], printer, args.new_only)
        statuses = [run_statement(connection, s, printer, args.format) for s in statements]
    # Only now are the changes committed.
    for status in filter(None, statuses):
        say(status)
    return None


def _check_into(args: argparse.Namespace) -> None:
    if args.into is None and args.table is None and args.schema is None:
        return
    # An empty DSN, as from an unset variable, would mean whatever libpq's defaults lead to.
    if not (args.into or "").strip() or not args.table:
        raise UsageError("--into DSN and --table NAME go together, and neither may be empty")
    if args.verify == "none":
        raise UsageError("--into writes only verified answers, so it cannot take --verify none")
    if args.new_only or args.output or args.format != "table":
        raise UsageError("--into prints no rows, so it takes no --format, --output or --new-only")


def _follow(connection: Connection, statement: Statement, printer: Printer, new_only: bool) -> None:
    follower, shown = connection.follower(statement.text, None, new_only), None
    while True:
        with connection.using():
            answer, verdict = follower.news(lambda at: list(printer.render(at, statement.text)))
        printer.write(answer)
        if (sealed := verdict.tables[0].devices) != shown:
            printer.verdict(verdict)
            shown = sealed
        time.sleep(_POLL_SECONDS)


def _prove(args: argparse.Namespace, statement: Statement, printer: Printer) -> None:
    evidence = Evidence(statement.text, as_sealed=args.as_sealed)
    demands = Demands(
        max_staleness=args.max_staleness, as_sealed=args.as_sealed, own_part=args.own_part
    )
    if args.disclose:
        check_new(args.proof)
    with Session.connect(args.dsn, args.keys) as session:
        executor = Executor(RecordingSession(session.server, session.keyring, evidence))
        executor.session.opened = {} if args.disclose else None
        with Connection(executor, demands) as connection:
            proved = record(executor, evidence, connection.demands(), printer.render)
            if (opened := executor.session.opened) is not None:
                disclose(executor.session, evidence, proved.verdict.named)
                declare_disclosure(session, opened.values())
            printer.write(proved.answer)
            evidence.save(args.proof)
            witness(executor.session)
            printer.proof(*held(executor.session, proved.verdict), proved.unrepeatable)
    if args.disclose and args.verdict_json != "-":
        owner = session.keyring.owner_key.hex()
        say(f"to check it: bulla verify {shlex.quote(str(args.proof))} --owner {owner}")
