"""Add, list, retire and replace the boards that write to a table."""

import argparse
import os
import sys
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from pgbulla.cli import add_connection_options, say
from pgbulla.cli.listing import add_format_option, print_list
from pgbulla.cli.usage import UsageError
from pgbulla.core.device import Blob
from pgbulla.dbapi.connection import connect
from pgbulla.device.header import c_header, identifier
from pgbulla.link.names import of_device
from pgbulla.owner import provision
from pgbulla.query.definitions import interval
from pgbulla.read.session import Session
from pgbulla.verify.heads import Head
from pgbulla.verify.verdict import to_datetime

_SUMMARIES = {
    "add": "enrol boards, and write their blobs",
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
        elif name == "add":
            # With nargs="*", a name could not follow an option.
            help = "each device's value of the table's device column"
            action.add_argument("names", nargs="+", metavar="NAME", help=help).required = False
            help = "more names, one a line; - reads them from stdin"
            action.add_argument("--names", dest="names_file", metavar="FILE", help=help)
        else:
            action.add_argument("name", help="the device's value of the table's device column")
        if name in ("add", "replace"):
            _add_board_options(action)


def _add_board_options(parser: argparse.ArgumentParser) -> None:
    usual, add = provision.Options(), parser.add_argument
    add(
        "-o",
        "--out",
        type=Path,
        metavar="PATH",
        help="the blob, or a fleet's directory (default: NAME.blob)",
    )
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
        "--seal-within", metavar="INTERVAL", help="seal each record within this time, such as '5 s'"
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
    with closing(connect(args.dsn, keys=args.keys)) as connection:
        session = connection.executor.session
        if args.action == "list":
            _list(session, args.table, args.format)
        elif args.action == "retire":
            device = provision.retire(session, args.table, args.name)
            say(f'retired "{device.name}": its history ends before epoch {device.pins[-1].epochs}')
        else:
            within = None
            if args.seal_within is not None:
                within = interval(connection.executor.evaluator, args.seal_within)
            board = args.public_key, args.column_keys, args.epoch_rows, args.text_size, within
            _provision(session, args, provision.Options(*board))


def _blob_files(args: argparse.Namespace) -> dict[Path, str]:
    """Each blob's file, with its device's name."""
    adding = args.action == "add"
    names, listed = (args.names or [], args.names_file) if adding else ([args.name], None)
    if listed:
        text = sys.stdin.read() if listed == "-" else Path(listed).read_text("utf-8-sig")
        names = [*names, *filter(None, (line.strip() for line in text.split("\n")))]
    if not names:
        raise UsageError("give a device's name, or --names with a file that has some")
    fleet = listed or len(names) > 1
    if args.out and not fleet:
        return {args.out: names[0]}
    files: dict[Path, str] = {}
    for name in names:
        if "/" in name or "\0" in name:
            raise UsageError(f"{name!r} is no file name: add it alone, with --out FILE")
        if (file := (args.out or Path()) / f"{name}.blob") in files:
            raise UsageError(f'the device "{name}" is named twice')
        files[file] = name
    if args.out:
        args.out.mkdir(0o700, exist_ok=True)
    return files


def _provision(session: Session, args: argparse.Namespace, options: provision.Options) -> None:
    files = _blob_files(args)
    first, names = next(iter(files)), list(files.values())
    header = args.header or first.parent / f"{identifier(args.table, 'table')}.h"
    _check_header(header, files)
    unwritten: set[Path] = set()
    try:
        # The files come first, so that no key is enrolled which cannot be saved.
        for file in files:
            file.touch(0o600, exist_ok=False)
            unwritten.add(file)
        if args.action == "add":
            blobs = provision.add(session, args.table, names, options)
        else:
            blobs = [provision.replace(session, args.table, names[0], options)]
        for file, data in zip(files, blobs, strict=True):
            with file.open("r+b") as out:
                out.write(data)
                out.flush()
                os.fsync(out.fileno())
            unwritten.remove(file)
    finally:
        for file in unwritten:
            file.unlink()
    header.write_text(c_header(args.table, Blob(blobs[0])))
    wrote = f"{first}: the" if len(files) == 1 else f"{len(files)} blobs in {first.parent}: each"
    say(f"wrote {header} and {wrote} blob is secret, and is for one board with one journal")
    for data in blobs:
        print(Blob(data).link_name)


def _check_header(header: Path, blobs: Iterable[Path]) -> None:
    if header.resolve() in map(Path.resolve, blobs) or not header.parent.is_dir():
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
        link_name = of_device(table.uuid, device.number)
        return device.name, state, head.kept_rows, head.kept_epochs, sealed_at, link_name

    print_list(_COLUMNS, [row(head) for head in heads], format)
