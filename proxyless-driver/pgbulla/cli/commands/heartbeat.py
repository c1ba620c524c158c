"""Seal an empty epoch for loaded devices, to say that they have nothing newer."""

import argparse

from pgbulla.cli import add_connection_options, say
from pgbulla.owner.write import appending
from pgbulla.read.session import Session
from pgbulla.verify.verdict import counted


def configure(parser: argparse.ArgumentParser) -> None:
    add_connection_options(parser)
    parser.add_argument("table")
    parser.add_argument(
        "devices", nargs="*", metavar="DEVICE", help="default: all that hosts write"
    )


def run(args: argparse.Namespace) -> None:
    with Session.connect(args.dsn, args.keys) as session:
        with session.snapshot() as snapshot:
            table = snapshot.table(args.table)
        names = list(dict.fromkeys(args.devices)) or [
            device.name for device in table.roster if session.keyring.signs_as(table, device)
        ]
        with appending(session, {table.name: names}) as appenders:
            for name in names:
                appenders[table.name].heartbeat(name)
    say(f"sealed {counted(len(names), 'device')}")
