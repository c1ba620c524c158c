"""What the commands grant, revoke and keys have in common."""

import argparse

from pgbulla.cli import say
from pgbulla.cli.upkeep import maintain_each
from pgbulla.manifest.state import Table
from pgbulla.owner import sharing
from pgbulla.read.session import Session, Snapshot
from pgbulla.verify.verdict import counted

_NAMES_SHOWN = 10


def public_key(text: str) -> bytes:
    if len(text) != 64 or text.strip("0123456789abcdefABCDEF"):
        raise argparse.ArgumentTypeError("a public key is 64 hex digits")
    return bytes.fromhex(text)


def finish_rotation(session: Session, rotation: sharing.Rotation) -> None:
    with session.snapshot() as snapshot:
        for table in rotation.tables:
            say(f'"{table.name}" is at key generation {table.generation}')
            warn_of_boards(snapshot, table)
    for reference in rotation.references:
        say(f'"{reference.name}" is at key generation {reference.generation}')
    for name in sorted(rotation.stranded):
        say(f'warning: "{name}" has too many keys to renew in the manifest: run bulla grant again')
    if names := [table.name for table in rotation.tables if table.terms]:
        say("re-keying terms; bulla keys rotate --resume goes on if stopped")
    for name, _ in maintain_each(session, names):
        say(f'the terms of "{name}" are re-keyed')


def warn_of_boards(snapshot: Snapshot, table: Table) -> None:
    if names := [device.name for device in sharing.boards_behind(snapshot, table)]:
        shown = ", ".join(names[:_NAMES_SHOWN]) + ", ..." * (len(names) > _NAMES_SHOWN)
        say(
            f'warning: {counted(len(names), "board")} of "{table.name}" not yet seen at generation'
            f" {table.generation}: {shown}. Former grantees can read what a board sends until"
            " bulla device replace gives it new keys"
        )
