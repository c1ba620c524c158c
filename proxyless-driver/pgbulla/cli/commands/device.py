"""Add, list, retire and replace the boards that write to a table."""

import argparse
import os
from pathlib import Path

from pgbulla.cli import UsageError, add_connection_options, say
from pgbulla.cli.listing import add_format_option, print_list
from pgbulla.core.device import Blob
from pgbulla.device.header import c_header, identifier
from pgbulla.owner import provision
from pgbulla.read.session import Session
from pgbulla.verify.heads import Head
from pgbulla.verify.verdict import to_datetime

_SUMMARIES = {
    "add": "enrol a board, and write its blob",
    "list": "show each device and how far it is sealed",
    "retire": "end a device's history at its last accepted seal",
    "replace": "give a device's name and history to a new board, and write its blob",
}
_COLUMNS = ("device", "state", "records", "epochs", "sealed_at", "link_name")


def configure(parser: argparse.ArgumentParser) -> None:
    add_connection_options(parser)
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    for name, summary in _SUMMARIES.items():
        action = actions.add_parser(name, help=summary, description=summary)
        add_connection_options(action)
        action.add_argument("table")
        if name == "list":
            add_format_option(action)
        else:
            action.add_argument("name", help="the device's value of the table's device column")
        if name in ("add", "replace"):
            _add_board_options(action)


def _add_board_options(parser: argparse.ArgumentParser) -> None:
    usual, add = provision.Options(), parser.add_argument
    add("-o", "--out", type=Path, metavar="FILE", help="the blob (default: NAME.blob)")
    add("--header", type=Path, metavar="FILE", help="the C header (default: TABLE.h, beside it)")
    add("--public-key", type=hex_key, metavar="HEX", help="of a signing key that the board made")
    add(
        "--column-keys",
        action="store_true",
        help="let it make equality and order terms; its keys then read those of every device",
    )
    add(
        "--epoch-rows",
        type=int,
        default=usual.epoch_rows,
        metavar="N",
        help="seal at least every N records (default: %(default)s)",
    )
    add(
        "--text-size",
        type=int,
        default=usual.text_size,
        metavar="BYTES",
        help="the most text and bytea in one record (default: %(default)s)",
    )


def hex_key(text: str) -> bytes:
    return bytes.fromhex(text)


def run(args: argparse.Namespace) -> None:
    with Session.connect(args.dsn, args.keys) as session:
        if args.action == "list":
            _list(session, args.table, args.format)
        elif args.action == "retire":
            device = provision.retire(session, args.table, args.name)
            say(f'retired "{device.name}": its history ends before epoch {device.pins[-1].epochs}')
        else:
            _provision(session, args)


def _provision(session: Session, args: argparse.Namespace) -> None:
    options = provision.Options(args.public_key, args.column_keys, args.epoch_rows, args.text_size)
    if not args.out and "/" in args.name:
        raise UsageError("this name is no file name: give --out FILE")
    out = args.out or Path(f"{args.name}.blob")
    header = args.header or out.parent / f"{identifier(args.table, 'table')}.h"
    _check_header(header, out)
    # The file comes first, so that no key is enrolled which cannot be saved.
    with os.fdopen(os.open(out, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        try:
            make = provision.add if args.action == "add" else provision.replace
            file.write(data := make(session, args.table, args.name, options))
            file.flush()
            os.fsync(file.fileno())
        except BaseException:
            out.unlink()
            raise
    header.write_text(c_header(args.table, blob := Blob(data)))
    say(f"wrote {header} and {out}: the blob is secret, and is for one board with one journal")
    print(blob.link_name)


def _check_header(header: Path, out: Path) -> None:
    if header.resolve() == out.resolve() or not header.parent.is_dir():
        raise UsageError(f"cannot write the header to {header}")
    if header.exists() and not header.read_bytes().startswith(b"/* Written by `bulla device`"):
        raise UsageError(f"{header} is not a header that bulla wrote: give --header FILE")


def _list(session: Session, table_name: str, format: str) -> None:
    with session.snapshot() as snapshot:
        table = snapshot.table(table_name)
        heads = snapshot.history(table).heads

    def row(head: Head) -> tuple[object, ...]:
        device, sealed_at = head.device, None
        hosted = session.keyring.signs_as(table, device)
        state = "retired" if device.retired else "host" if hosted else "board"
        if head.sealed_at is not None:
            sealed_at = to_datetime(head.sealed_at).isoformat(timespec="seconds")
        link_name = f"{table.uuid.hex}-{device.number}"
        return device.name, state, head.kept_rows, head.kept_epochs, sealed_at, link_name

    print_list(_COLUMNS, [row(head) for head in heads], format)
