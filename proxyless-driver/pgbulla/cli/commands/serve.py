"""Give checked answers to any PostgreSQL client, until stopped. The first line is the DSN."""

import argparse
import signal
from contextlib import suppress
from pathlib import Path

from pgbulla.cli import add_connection_options
from pgbulla.cli.usage import UsageError
from pgbulla.errors import ProgrammingError
from pgbulla.read.cache import DEFAULT_BYTES
from pgbulla.serve.cluster import Listening
from pgbulla.serve.memory import share_one_heap
from pgbulla.serve.service import Options, serving
from pgbulla.verify.verdict import LEVELS


def configure(parser: argparse.ArgumentParser) -> None:
    add_connection_options(parser)
    add = parser.add_argument
    add("--listen", metavar="ADDRESS:PORT", help="also take clients over TCP, with a password")
    add("--password-file", type=Path, metavar="FILE", help="holds it; default: a new one, printed")
    add("--tls-cert", type=Path, metavar="FILE", help="needed for any address but loopback")
    add("--tls-key", type=Path, metavar="FILE", help="the certificate's private key")
    add("--verify", choices=LEVELS, default="complete", help="what bulla.verify starts as")
    add("--max-staleness", default="", metavar="INTERVAL", help="and bulla.max_staleness")
    add("--own-part", action="store_true", help="take a table to mean what the grant has of it")
    add(
        "--ordinary-table",
        action="append",
        default=[],
        metavar="NAME",
        help="serve this table of the server's too, unverified; may be repeated",
    )
    add(
        "--cache",
        type=int,
        default=DEFAULT_BYTES >> 20,
        metavar="MB",
        help="for checked rows, shared by all clients (default: %(default)s)",
    )


def run(args: argparse.Namespace) -> None:
    if args.cache < 0:
        raise UsageError("--cache is a number of megabytes, or 0 for none")
    listening, cache = _listening(args), args.cache << 20
    options = Options(
        listening, args.verify, args.max_staleness, args.ordinary_table, cache, args.own_part
    )
    share_one_heap()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), serving(args.dsn, args.keys, options) as service:
        lines = [service.cluster.dsn]
        # The first line must do as it is, and a password from a file is not to be printed.
        if listening and args.password_file:
            lines.append(listening.dsn(with_password=False))
        elif listening:
            lines.insert(0, listening.dsn(with_password=True))
        print(*lines, sep="\n", flush=True)
        service.run()


def _listening(args: argparse.Namespace) -> Listening | None:
    if bool(args.tls_cert) != bool(args.tls_key):
        raise UsageError("--tls-cert and --tls-key go together")
    if args.listen is None:
        if args.tls_cert or args.password_file:
            raise UsageError("a password and TLS are for TCP, so they need --listen")
        return None
    password = args.password_file and args.password_file.read_text().rstrip("\r\n")
    if password == "":
        raise UsageError(f"{args.password_file} holds no password")
    tls = args.tls_cert and (args.tls_cert.read_bytes(), args.tls_key.read_bytes())
    try:
        return Listening.at(args.listen, password, tls)
    except ProgrammingError as error:
        raise UsageError(str(error)) from None
