"""The bulla command. Each module of `commands` is one subcommand, with configure() and run()."""

import argparse
import importlib
import os
import pkgutil
import sys
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from pgbulla.cli import commands
from pgbulla.cli.overview import overview
from pgbulla.cli.startup import Version, importing
from pgbulla.cli.terminal import guarded
from pgbulla.cli.terminal import say as say
from pgbulla.cli.usage import UsageError
from pgbulla.errors import Error, ForkWarning, VerificationError

FAILED, USAGE, UNVERIFIED, INTERRUPTED = 1, 2, 3, 130


def add_connection_options(parser: argparse.ArgumentParser) -> None:
    """Declares args.dsn and args.keys, which may also come before the subcommand."""
    suppressed = argparse.SUPPRESS
    parser.add_argument("--dsn", default=suppressed, help="libpq DSN (default: $BULLA_DSN)")
    parser.add_argument(
        "--keys", default=suppressed, metavar="DIR", help="keyring (default: $BULLA_KEYS)"
    )


def _parser(arguments: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bulla",
        usage="bulla [--dsn DSN] [--keys DIR] COMMAND ...",
        description="Checked SQL over encrypted sensor data in a PostgreSQL that you do not trust."
        f"\n\n{overview()}",
        epilog="Run bulla COMMAND --help for a command's options.\n"
        "Exit status: 0 done, 1 error, 2 usage, 3 verification failed.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=Version, nargs=0, help="print the version")
    add_connection_options(parser)
    parser.set_defaults(dsn=None, keys=None)
    subparsers = parser.add_subparsers(
        prog="bulla", metavar="COMMAND", required=True, help=argparse.SUPPRESS
    )
    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    # Importing only the command that is asked for keeps start-up short.
    for name in arguments[:1] if arguments and arguments[0] in names else names:
        module = importlib.import_module(f"{commands.__name__}.{name}")
        subparser = subparsers.add_parser(name, description=module.__doc__)
        module.configure(subparser)
        subparser.set_defaults(run=module.run, parser=subparser)
    return parser


def run(arguments: Sequence[str], start: AbstractContextManager[None] | None = None) -> int:
    try:
        with start or nullcontext():
            parser = _parser(arguments)
        args = parser.parse_args(arguments)
    except Error as error:  # A command's imports load the C library.
        say(f"bulla: {error}")
        return FAILED
    except KeyboardInterrupt:
        return INTERRUPTED
    with guarded():
        return _run(args)


def _run(args: argparse.Namespace) -> int:
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *where, **more: say(f"warning: {message}")
            warnings.simplefilter("always", ForkWarning)
            status = args.run(args) or 0
        sys.stdout.flush()
        return int(status)
    except UsageError as error:
        args.parser.error(str(error))
        return USAGE
    except VerificationError as error:
        say(f"bulla: verification failed: {error}")
        return UNVERIFIED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except (Error, OSError, UnicodeError) as error:
        say(f"bulla: {error}")
        return FAILED
    except KeyboardInterrupt:
        return INTERRUPTED


def main() -> int:
    sys.excepthook = guarded()(sys.excepthook)
    return run(sys.argv[1:], importing(sys.argv[1:]))
