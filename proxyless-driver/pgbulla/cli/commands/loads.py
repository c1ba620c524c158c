"""List the loads, and the commits of INSERTs, that bulla retract can take back."""

import argparse

from pgbulla.cli import add_connection_options
from pgbulla.cli.listing import add_format_option, print_list
from pgbulla.owner.provenance import Load, list_loads
from pgbulla.read.session import Session
from pgbulla.verify.verdict import to_datetime

_COLUMNS = (
    *("load", "table", "loaded_at", "devices", "records", "first_time", "last_time"),
    *("files", "retracted"),
)
_FILES_SHOWN = 3


def configure(parser: argparse.ArgumentParser) -> None:
    add_connection_options(parser)
    add_format_option(parser)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help="default: all")


def run(args: argparse.Namespace) -> None:
    with Session.connect(args.dsn, args.keys) as session:
        loads = list_loads(session, args.tables)
    print_list(_COLUMNS, [_row(load, args.format) for load in loads], args.format)


def _row(load: Load, format: str) -> tuple[object, ...]:
    at, first, last = (
        None if time is None else to_datetime(time).isoformat(timespec="seconds")
        for time in (load.at, *(load.times or (None, None)))
    )
    names = list(load.files[: _FILES_SHOWN if format == "table" else None])
    more = [f"and {load.file_count - len(names):,} more"] * (load.file_count > len(names))
    files = names if format == "json" else ", ".join(names + more) or None
    reason = load.retraction and load.retraction.reason
    return load.id, load.table, at, load.devices, load.records, first, last, files, reason
