"""List what has been retracted, pruned or given up as lost."""

import argparse

from pgbulla.cli import add_connection_options
from pgbulla.cli.listing import add_format_option, print_list
from pgbulla.read.session import Session
from pgbulla.verify.verdict import EXCLUSION_FIELDS, exclusion_fields


def configure(parser: argparse.ArgumentParser) -> None:
    add_connection_options(parser)
    add_format_option(parser)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help="default: all")


def run(args: argparse.Namespace) -> None:
    with Session.connect(args.dsn, args.keys) as session, session.snapshot() as snapshot:
        tables = list(map(snapshot.table, args.tables or snapshot.manifest.tables))
    rows = [(t.name, *exclusion_fields(each).values()) for t in tables for each in t.exclusions]
    print_list(("table", *EXCLUSION_FIELDS), rows, args.format)
