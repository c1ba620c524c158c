"""Index the new rows of columns that the server searches or adds up.

It makes the terms (the encrypted values that the server works on) that rows lack, and sorts new
values of ordered columns. It also deletes records that no seal covers, and resumes where it was
stopped.
"""

import argparse

from pgbulla.cli import add_connection_options
from pgbulla.cli.upkeep import maintain_each
from pgbulla.read.session import Session
from pgbulla.verify.verdict import counted


def configure(parser: argparse.ArgumentParser) -> None:
    add_connection_options(parser)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help="default: all")


def run(args: argparse.Namespace) -> None:
    with Session.connect(args.dsn, args.keys) as session:
        with session.snapshot() as snapshot:
            tables = snapshot.manifest.tables
        for name, work in maintain_each(session, args.tables or tables):
            if work.cleared:
                print(f"{name}: {counted(work.cleared, 'unsealed record')} deleted")
            if args.tables or tables[name].terms:
                filled, placed = counted(work.filled, "record"), counted(work.placed, "value")
                print(f"{name}: {filled} filled in, {placed} placed")
