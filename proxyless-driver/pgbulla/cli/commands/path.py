"""Fix the relays that must endorse a device's data, in order."""

import argparse
import pathlib
import sys

from pgbulla.cli import add_connection_options, say
from pgbulla.errors import VerificationError
from pgbulla.manifest import routes as files
from pgbulla.manifest.paths import Path
from pgbulla.owner import routing
from pgbulla.read.session import Session
from pgbulla.verify.verdict import counted

_FAULTS_SHOWN = 5


def configure(parser: argparse.ArgumentParser) -> None:
    add_connection_options(parser)
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)

    def action(name: str, summary: str) -> argparse.ArgumentParser:
        add_connection_options(one := actions.add_parser(name, help=summary, description=summary))
        return one

    keygen = action("keygen", "on a relay: write NAME.key, and NAME.relay for the owner")
    keygen.add_argument("name")
    keygen.add_argument("--directory", type=pathlib.Path, default=pathlib.Path())
    setting = action("set", "require a path from each device's next epoch on")
    for one in (setting, action("clear", "require no path from each device's next epoch on")):
        one.add_argument("table")
        one.add_argument("devices", nargs="+", metavar="DEVICE")
    setting.add_argument(
        "--via",
        nargs="+",
        required=True,
        type=pathlib.Path,
        metavar="FILE",
        help="the relays' .relay files, from the device to the gateway that stores",
    )
    action("list", "show every path, and the epoch that it holds from")
    action("routes", "print the routes file for bulla gateway --routes")


def _change(session: Session, args: argparse.Namespace) -> None:
    path = Path(tuple(map(files.read_relay, args.via))) if args.action == "set" else None
    routing.set_path(session, args.table, args.devices, path)
    if path:
        say(f"the path is {path}: compare each fingerprint with that relay's own")
        for file, relay in zip(args.via, path.relays, strict=True):
            if file.stem != relay.name:
                say(f"warning: the relay in {file} calls itself {relay}")
        for relay, other in routing.look_alikes(session.manifest, path):
            say(f"warning: {relay} could be taken for {other}, which has another key")
    say("now restart the gateways with the output of: bulla path routes")
    try:
        faults = session.read(lambda view: routing.unendorsed(view, args.table, args.devices))
    except VerificationError as error:
        say(f"warning: the history is now pinned, and its path proofs cannot be checked: {error}")
        return
    if faults:
        say(f"warning: {counted(len(faults), 'epoch')} now pinned without the old path's proof:")
        for fault in faults[:_FAULTS_SHOWN]:
            say(f"  {fault}")
        say("queries that read them fail: list them with bulla audit, and see bulla exclude")


def run(args: argparse.Namespace) -> None:
    if args.action == "keygen":
        secret, public = files.create_key(args.name, args.directory)
        say(f"wrote {secret}, which stays on the relay, and {public}, which is for the owner")
        say(f"this relay is {files.read_relay(public)}")
        return
    with Session.connect(args.dsn, args.keys) as session:
        if args.action in ("set", "clear"):
            _change(session, args)
            return
        with session.snapshot() as snapshot:
            manifest = snapshot.manifest
    if args.action == "routes":
        sys.stdout.buffer.write(files.dump_routes(routing.routes(manifest)))
        return
    for table in manifest.tables.values():
        for device in table.roster:
            for first, path in device.paths:
                print(f"{table.name}, {device.name!r}, from epoch {first}: {path or 'any path'}")
