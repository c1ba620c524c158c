"""Check a proof that bulla sql --proof saved, without a server, and print its answer."""

import argparse
from pathlib import Path

from pgbulla.cli import add_connection_options, say
from pgbulla.cli.output import Printer, add_output_options
from pgbulla.dbapi.connection import Connection
from pgbulla.errors import DataError
from pgbulla.keyring.keyring import Keyring
from pgbulla.query.evidence import Evidence, ReplaySession
from pgbulla.query.executor import Demands, Executor
from pgbulla.query.plan.statement import at_moment, split


def configure(parser: argparse.ArgumentParser) -> None:
    add_connection_options(parser)
    parser.add_argument("file", type=Path)
    add_output_options(parser)


def run(args: argparse.Namespace) -> None:
    evidence, printer = Evidence.load(args.file), Printer(args)
    statements = split(evidence.query)
    if [statement.verb for statement in statements] != ["select"]:
        raise DataError(f"{args.file} is not the proof of a single query")
    executor = Executor(ReplaySession(Keyring(args.keys), evidence), evidence.time_zone)
    statement = at_moment(statements[0], evidence.now)
    with Connection(executor, Demands()), executor.ready(statement, None, Demands()) as ready:
        say(f"query: {evidence.query}", f"asked at {evidence.now}, in zone {evidence.time_zone}")
        executor.evaluator.run("SET TRANSACTION READ ONLY")
        printer.query(executor.evaluator.connection, ready.statement.text)
        printer.verdict(ready.verdict)
