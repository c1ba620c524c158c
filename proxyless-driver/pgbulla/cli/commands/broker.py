"""Write a Mosquitto set-up: certificates for the broker, the gateway and boards, and services."""

import argparse
import csv
import getpass
import os
import shutil
import sys
from pathlib import Path

from psycopg.conninfo import conninfo_to_dict, make_conninfo

from pgbulla.cli import add_connection_options, say
from pgbulla.link import mosquitto, names
from pgbulla.read.session import Session


def configure(parser: argparse.ArgumentParser) -> None:
    add_connection_options(parser)
    add = parser.add_argument
    add("directory", type=Path, help="new, or written by this command before")
    add("tables", nargs="*", metavar="TABLE", help="whose boards get certificates")
    add("--host", required=True, help="the broker's name or address, as its clients reach it")
    add("--port", type=int, default=8883, help="default: %(default)s")
    add("--listen", metavar="ADDRESS", help="the one address to listen on (default: all)")
    add(
        "--installed-at",
        type=Path,
        metavar="PATH",
        help="where its folders will be on their machines (default: where they are written)",
    )
    add("--user", help="who runs the services, and must own their folders (default: you)")


def run(args: argparse.Namespace) -> None:
    dsn = conninfo_to_dict(args.dsn or os.environ.get("BULLA_DSN", ""))
    beside_python = Path(sys.executable).with_name("bulla")
    plan = mosquitto.Plan(
        host=args.host,
        port=args.port,
        listen=args.listen,
        installed=(args.installed_at or args.directory).absolute(),
        user=args.user or getpass.getuser(),
        program=Path(shutil.which(beside_python) or shutil.which("bulla") or beside_python),
        # The owner's secrets are not for the gateway's machine.
        dsn=make_conninfo("", **{k: v for k, v in dsn.items() if "password" not in k}),
    )
    boards = _boards(args) if args.tables else []
    issued = mosquitto.write(args.directory, plan, (link_name for *_, link_name in boards))
    if boards:
        with (args.directory / "devices.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("table", "device", "link_name"), *boards])
    say(
        f"wrote {args.directory} for {plan.url}, with new certificates for {issued} of"
        f" {len(boards)} boards: keep its folder authority off the broker's machine"
    )


def _boards(args: argparse.Namespace) -> list[tuple[str, str, str]]:
    with Session.connect(args.dsn, args.keys) as session, session.snapshot() as snapshot:
        return [
            (table.name, device.name, names.of_device(table.uuid, device.number))
            for table in map(snapshot.table, args.tables)
            for device in table.roster
            if not (device.retired or session.keyring.signs_as(table, device))
        ]
