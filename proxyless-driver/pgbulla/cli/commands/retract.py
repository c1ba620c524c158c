"""Take back a load, under a signed exclusion, and delete its records."""

import argparse

from pgbulla.cli import removal
from pgbulla.owner.exclude import retract
from pgbulla.read.session import Session


def configure(parser: argparse.ArgumentParser) -> None:
    removal.add_options(parser)
    parser.add_argument("load", metavar="LOAD", help="as bulla loads names it")
    parser.add_argument("--table", help="look in no other, as when one fails verification")


def run(args: argparse.Namespace) -> None:
    with Session.connect(args.dsn, args.keys) as session:
        outcome = retract(session, args.load, args.reason, args.table, dry_run=args.dry_run)
    removal.report(outcome, args.dry_run)
