"""List the owner's UPDATEs and DELETEs, with their reasons."""

import argparse

from pgbulla.cli import add_connection_options
from pgbulla.cli.listing import add_format_option, print_list
from pgbulla.read.session import Session
from pgbulla.verify.verdict import CORRECTION_FIELDS, correction_fields


def configure(parser: argparse.ArgumentParser) -> None:
    add_connection_options(parser)
    add_format_option(parser)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help="default: all")


def run(args: argparse.Namespace) -> None:
    rows = []
    with Session.connect(args.dsn, args.keys) as session, session.snapshot() as snapshot:
        for table in map(snapshot.table, args.tables or snapshot.manifest.tables):
            if ledger := session.ledgers.of(table):
                named = map(ledger.named, table.corrections)
                rows += [(table.name, *correction_fields(each).values()) for each in named]
    print_list(("table", *CORRECTION_FIELDS), rows, args.format)
