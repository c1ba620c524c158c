"""Make the owner's keys, unless there are some, and set up or upgrade the database."""

import argparse

from pgbulla.cli import add_connection_options, say
from pgbulla.keyring.keyring import Keyring, key_file, keyring_directory
from pgbulla.manifest.state import STORAGES
from pgbulla.owner import admin, sharing
from pgbulla.owner.restores import lost_devices
from pgbulla.read.session import Session
from pgbulla.server import editions
from pgbulla.server.connection import Server


def configure(parser: argparse.ArgumentParser) -> None:
    add_connection_options(parser)
    parser.add_argument(
        "--start-over",
        action="store_true",
        help="forget what the keyring has seen of this database, after a reset or a restore",
    )
    parser.add_argument(
        "--ordinary-tables",
        choices=["allow", "forbid"],
        help="whether any reader's queries may use the server's other tables, which are unverified",
    )
    parser.add_argument(
        "--storage", choices=STORAGES, help="for the tables that are created without that option"
    )
    parser.add_argument(
        "--edition",
        choices=editions.EDITIONS,
        help="install this one; extension also moves a database from the SQL edition",
    )
    parser.add_argument(
        "--print-sql",
        action="store_true",
        help="only print the script that installs or upgrades an edition, by default sql",
    )


def run(args: argparse.Namespace) -> None:
    if args.print_sql:
        print(editions.script(args.edition or "sql"), end="")
        return
    server, directory = Server.connect(args.dsn), keyring_directory(args.keys)
    had_keys = key_file(directory)
    with Session(server, Keyring.create(directory)) as session:
        if not had_keys:
            say(f"made the keyring {directory}: back it up, since nothing else opens the data")
        fresh = admin.init(session, args.start_over, args.edition, say)
        say("the database is ready" if fresh else "the database was set up already")
        if args.ordinary_tables:
            admin.allow_ordinary_tables(session, allowed := args.ordinary_tables == "allow")
            say(f"ordinary tables are {'allowed' if allowed else 'forbidden'} in queries")
        if args.storage:
            admin.set_default_storage(session, args.storage)
            say(f"new tables have storage = '{args.storage}'")
        if args.start_over and not fresh and session.keyring.is_owner:
            granted = {grant.name for grant in sharing.grants(session.keyring, session.manifest)}
            say(
                "warning: a restore undoes every grant, revocation, rotation, retirement and"
                " exclusion since the backup, and every device replacement, so that the old key"
                " signs again. It undoes paths, table options and a ban on ordinary tables too."
                " Repeat them before you load or rotate. Grants in"
                f" force: {', '.join(sorted(granted)) or 'none'}"
            )
            for table in session.manifest.tables.values():
                if lost := lost_devices(session.keyring, session.manifest, table):
                    names = ", ".join(repr(device.name) for device in lost)
                    say(
                        f'"{table.name}" has lost the devices {names}, whose numbers are kept for'
                        " them. Run bulla device replace for each board"
                    )
