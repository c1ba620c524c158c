"""What retract, prune and exclude have in common."""

import argparse

from pgbulla.cli import add_connection_options, say
from pgbulla.owner.exclude import Outcome
from pgbulla.verify.verdict import counted, to_datetime


def add_options(parser: argparse.ArgumentParser, reason_required: bool = True) -> None:
    add_connection_options(parser)
    parser.add_argument(
        "--reason",
        required=reason_required,
        metavar="TEXT",
        help="shown in verdicts; the server can read it",
    )
    parser.add_argument("--dry-run", action="store_true", help="say what would go, and stop")


def report(outcome: Outcome, dry_run: bool) -> None:
    exclusion, name = outcome.exclusion, outcome.table.name
    if not exclusion:
        say(f'nothing more to exclude from "{name}"')
    elif not outcome.new:
        say(f'that was {exclusion.kind} already, by exclusion {exclusion.number} of "{name}"')
    else:
        times = " to ".join(f"{to_datetime(at):%Y-%m-%d %H:%M:%S}" for at in exclusion.times or ())
        done = "excluded" if exclusion.kind == "lost" else exclusion.kind
        say(
            f"{'dry run: would have ' * dry_run}{done} {counted(exclusion.records, 'record')} in"
            f" {counted(exclusion.epochs, 'epoch')} of {counted(exclusion.devices, 'device')}"
            f' from "{name}"'
            + (f" ({times} UTC)" if times else "")
            + ("" if dry_run else f"; this is exclusion {exclusion.number}")
        )
