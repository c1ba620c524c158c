"""Check a proof that bulla sql --proof saved, without a server, and print its answer."""

import argparse
from contextlib import closing
from pathlib import Path
from uuid import UUID

from pgbulla.cli import add_connection_options, say
from pgbulla.cli.keys import public_key
from pgbulla.cli.output import Printer, add_output_options
from pgbulla.cli.usage import UsageError
from pgbulla.errors import OperationalError
from pgbulla.keyring.keyring import Keyring, key_file, keyring_directory
from pgbulla.postgres.limits import Limits
from pgbulla.query.disclosure import Outsider
from pgbulla.query.evidence import Evidence, ReplaySession
from pgbulla.query.executor import Executor
from pgbulla.query.proofs import replay
from pgbulla.read.proofs import confirm, held
from pgbulla.read.session import Session
from pgbulla.server.connection import Server
from pgbulla.verify.proofs import check_database


def configure(parser: argparse.ArgumentParser) -> None:
    add_connection_options(parser)
    usual, add = Limits(), parser.add_argument
    add("file", type=Path)
    add(
        "--owner",
        type=public_key,
        metavar="KEY",
        help="the owner's public key: use no keyring, but the keys that --disclose put in the file",
    )
    add("--database", type=UUID, metavar="UUID", help="refuse a proof of any other database")
    add(
        "--online",
        action="store_true",
        help="also have the server prove that the proof's seals are part of today's history",
    )
    add(
        "--time-limit",
        type=limit,
        default=usual.seconds,
        metavar="SECONDS",
        help="for the proof's query (default: %(default)s)",
    )
    add(
        "--memory-limit",
        type=limit,
        default=usual.megabytes,
        metavar="MIB",
        help="for each of its memory, its temporary files and its answer (default: %(default)s)",
    )
    add_output_options(parser)


def limit(text: str) -> int:
    if not 1 <= int(text) <= 1_000_000:
        raise argparse.ArgumentTypeError("must be from 1 to 1000000")
    return int(text)


def _keyring(args: argparse.Namespace, evidence: Evidence) -> Keyring:
    if args.owner and args.online:
        raise UsageError("--online needs a keyring, so it cannot go with --owner")
    if args.owner:
        return Outsider(args.owner, evidence)
    if not key_file(directory := keyring_directory(args.keys)):
        raise OperationalError(
            f"there is no keyring in {directory}: set BULLA_KEYS or, for a proof that was saved"
            " with --disclose, give the owner's public key as --owner KEY"
        )
    return Keyring(args.keys)


def run(args: argparse.Namespace) -> None:
    evidence, printer = Evidence.load(args.file), Printer(args)
    limits = Limits(args.time_limit, args.memory_limit)
    with (
        ReplaySession(_keyring(args, evidence), evidence) as session,
        closing(Executor(session, evidence.time_zone)) as executor,
    ):
        session.opened = {} if args.owner else None
        proved = replay(executor, evidence, limits, printer.render)
        if args.database:
            check_database(session.manifest, str(args.database))
        if args.online:
            with closing(Server.connect(args.dsn)) as server:
                confirm(session, Session(server, session.keyring))
        verdict, basis = held(session, proved.verdict)
        say(f"query: {evidence.query}", f"asked at {evidence.now}, in zone {evidence.time_zone}")
        printer.write(proved.answer)
    printer.proof(verdict, basis, proved.unrepeatable)
