"""Back up, restore, protect and rotate keys, and import grants."""

import argparse
import os
import sys
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from pgbulla.cli import add_connection_options, say
from pgbulla.cli.keys import finish_rotation, public_key, warn_of_boards
from pgbulla.errors import OperationalError
from pgbulla.keyring import files, transfer
from pgbulla.keyring.grants import Grant
from pgbulla.keyring.keyring import Keyring
from pgbulla.manifest.state import Manifest
from pgbulla.owner import sharing
from pgbulla.read.session import Session


def configure(parser: argparse.ArgumentParser) -> None:
    add_connection_options(parser)
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    def action(name: str, run: Callable[[argparse.Namespace], None]) -> argparse.ArgumentParser:
        added = actions.add_parser(name, help=run.__doc__, description=run.__doc__)
        add_connection_options(added)
        added.set_defaults(action=run)
        return added

    each = action("backup", _backup)
    each.add_argument("--out", type=Path, required=True, metavar="FILE")
    each.add_argument("--new-passphrase", action="store_true", help="give it one of its own")
    action("restore", _restore).add_argument("file", type=Path)
    action("passphrase", _passphrase).add_argument("--remove", action="store_true")
    each = action("rotate", _rotate)
    each.add_argument("tables", nargs="*", metavar="TABLE", help="default: all")
    each.add_argument("--resume", action="store_true", help="only finish re-keying the terms")
    action("identity", _identity)
    each = action("import", _import)
    each.add_argument("file", type=Path)
    each.add_argument("--owner", type=public_key, metavar="KEY", help="refuse any other signer")
    action("list", _list)


def run(args: argparse.Namespace) -> None:
    args.action(args)


def _backup(args: argparse.Namespace) -> None:
    """Write the keys and the pins to one file."""
    with closing(Keyring(args.keys)) as keyring:
        passphrase = keyring.passphrase or files.given_passphrase()
        if args.new_passphrase:
            passphrase = _new_passphrase()
        transfer.backup(keyring, args.out, passphrase)
    if passphrase:
        say(f"wrote {args.out}, which its passphrase opens")
    else:
        say(f"wrote {args.out} with no passphrase: whoever reads it has the keys")


def _restore(args: argparse.Namespace) -> None:
    """Fill an empty keyring from a backup."""
    say(f"restored the keyring {transfer.restore(args.keys, args.file)}")


def _passphrase(args: argparse.Namespace) -> None:
    """Set, change or remove the keyring's passphrase."""
    keyring = Keyring(args.keys)
    transfer.set_passphrase(keyring, None if args.remove else _new_passphrase())
    say(f"{keyring.path} now has {'no' if args.remove else 'the new'} passphrase")


def _rotate(args: argparse.Namespace) -> None:
    """Start a new generation of keys, and re-key the terms."""
    with Session.connect(args.dsn, args.keys) as session:
        session.keyring.require_owner()
        if args.resume:
            with session.snapshot() as snapshot:
                names = args.tables or snapshot.manifest.tables
                rotation = sharing.Rotation([snapshot.table(name) for name in names])
        else:
            rotation = sharing.rotate(session, args.tables)
        finish_rotation(session, rotation)
    if not (rotation.tables or rotation.references):
        say("there are no tables")


def _identity(args: argparse.Namespace) -> None:
    """Print the public key that an owner can seal grants to."""
    print(transfer.identity(args.keys).hex())


def _import(args: argparse.Namespace) -> None:
    """Take a grant into an empty keyring, or one with the same owner's grants."""
    grant, owner = transfer.import_grant(args.keys, args.file, args.owner)
    say(f"imported the grant of {_describe(grant)}", f"from the owner {owner.hex()}")


def _list(args: argparse.Namespace) -> None:
    """Show the owner's public key, the generations and the grants."""
    with Session.connect(args.dsn, args.keys) as session, session.snapshot() as snapshot:
        keyring, manifest = session.keyring, snapshot.manifest
        print(f"owner {keyring.owner_key.hex()}")
        for table in manifest.tables.values():
            print(f'table "{table.name}": generation {table.generation}')
            if keyring.is_owner:
                warn_of_boards(snapshot, table)
        for reference in manifest.references.values():
            print(f'reference table "{reference.name}": generation {reference.generation}')
        held = [grant for grant in keyring.grants if grant.database == manifest.database]
        for grant in sharing.grants(keyring, manifest) if keyring.is_owner else held:
            revoked = " (revoked)" * (grant.id not in manifest.grants)
            print(f"grant {_describe(grant, manifest)}{revoked}")


def _describe(grant: Grant, manifest: Manifest | None = None) -> str:
    tables = {table.uuid: table for table in manifest.tables.values()} if manifest else {}
    parts = "; ".join(share.describe(tables.get(share.table)) for share in grant.shares)
    return f'"{grant.name}": {parts or "audit only"}'


def _new_passphrase() -> str:
    if passphrase := os.environ.get("BULLA_NEW_PASSPHRASE"):
        return passphrase
    if not sys.stdin.isatty():
        raise OperationalError("there is no terminal to ask on: set BULLA_NEW_PASSPHRASE")
    if not (passphrase := files.prompt("New passphrase: ")):
        raise OperationalError("a passphrase cannot be empty")
    if files.prompt("Again: ") != passphrase:
        raise OperationalError("the two passphrases differ")
    return passphrase
