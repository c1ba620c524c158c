"""End a grantee's grants, by starting a generation of keys that it does not get."""

import argparse

from pgbulla.cli import add_connection_options, say
from pgbulla.cli.keys import finish_rotation
from pgbulla.owner import sharing
from pgbulla.read.session import Session


def configure(parser: argparse.ArgumentParser) -> None:
    add_connection_options(parser)
    parser.add_argument("name")


def run(args: argparse.Namespace) -> None:
    with Session.connect(args.dsn, args.keys) as session:
        rotation = sharing.revoke(session, args.name)
        say(f'revoked "{args.name}", who keeps the keys to what was written until now')
        for table in rotation.tables:
            if any(term.reveals for term in table.terms):
                say(
                    f'warning: with the database in hand, "{args.name}" can still match the'
                    f' equality and order terms of new records in "{table.name}" to old values'
                )
        finish_rotation(session, rotation)
