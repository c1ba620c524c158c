"""Give up epochs that are lost or damaged for good, so that the rest verifies again."""

import argparse
import re

from pgbulla.cli import removal
from pgbulla.owner.exclude import give_up
from pgbulla.read.session import Session


def configure(parser: argparse.ArgumentParser) -> None:
    removal.add_options(parser)
    parser.add_argument("table")
    parser.add_argument("device")
    parser.add_argument(
        "--epochs",
        type=_epochs,
        required=True,
        metavar="FIRST[-LAST]",
        help="as bulla audit names them; both are included",
    )


def _epochs(text: str) -> range:
    found = re.fullmatch(r"([0-9]{1,10})(?:-([0-9]{1,10}))?", text)
    if not found or not (epochs := range(int(found[1]), int(found[2] or found[1]) + 1)):
        raise argparse.ArgumentTypeError("write one epoch, or the first and the last as in 40-47")
    return epochs


def run(args: argparse.Namespace) -> None:
    with Session.connect(args.dsn, args.keys) as session:
        outcome = give_up(
            session, args.table, args.device, args.epochs, args.reason, dry_run=args.dry_run
        )
    removal.report(outcome, args.dry_run)
