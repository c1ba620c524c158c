"""Encrypt, seal and add the rows of CSV, JSON Lines, Parquet or .xlsx files, or of a query."""

import argparse
import dataclasses
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pgbulla.cli import add_connection_options, say
from pgbulla.cli.usage import UsageError
from pgbulla.errors import ProgrammingError
from pgbulla.files import Options
from pgbulla.files.chunk import listed, quoted
from pgbulla.files.names import identifier
from pgbulla.files.source import Progress
from pgbulla.model.schema import DAY, SECOND
from pgbulla.owner.load import FromQuery, Report, load
from pgbulla.read.session import Session
from pgbulla.verify.verdict import counted

_UNITS = {"day": DAY, "hour": 3600 * SECOND, "minute": 60 * SECOND, "second": SECOND}


def configure(parser: argparse.ArgumentParser) -> None:
    add_connection_options(parser)
    add = parser.add_argument
    add("table")
    # With nargs="*", argparse would refuse files that follow an option.
    files = add("files", nargs="+", metavar="file", help="plain or gzipped; - or none for stdin")
    files.required = False
    # Otherwise the value in "--timezone -08:00" is taken for an option.
    parser._negative_number_matcher = re.compile(r"-\d")
    add("--create", action="store_true", help="infer the table if there is none, and print it")
    add("--storage", choices=["rows", "packed"], help="of a new table (default: the database's)")
    add("--reference", action="store_true", help="create a reference table: no device or time")
    add("--add-columns", action="store_true", help="add the columns that the table lacks")
    add("--dry-run", action="store_true", help="check the files and change nothing")
    add("--rejects", type=Path, metavar="FILE", help="write bad rows here and load the rest")

    add = parser.add_argument_group("another PostgreSQL, in place of files").add_argument
    add("--from", dest="source", metavar="DSN", help="the database to read")
    add("--query", metavar="SQL", help="what to read there, such as 'TABLE readings'")

    devices = parser.add_argument_group("devices")
    add = devices.add_mutually_exclusive_group().add_argument
    add("--device", metavar="NAME", help="every row is from this device")
    add("--device-column", metavar="COLUMN", help="this column names the device")
    add("--device-from-filename", action="store_true", help="each file's name names its device")
    devices.add_argument("--no-enrol", action="store_true", help="refuse unknown devices")

    add = parser.add_argument_group("times").add_argument
    add("--time", action="append", metavar="COLUMNS", help="such as ts, or year,month,day,hour")
    add(
        "--time-format",
        metavar="FORMAT",
        help="dmy, mdy, ymd, unix, unix_ms, unix_us, unix_ns, excel, or like '%%d/%%m/%%Y %%H:%%M'",
    )
    add("--timezone", metavar="ZONE", help="for times with no offset (default: $PGTZ, or local)")
    add(
        "--repeated-hour",
        choices=["first", "second"],
        help="the pass of autumn's repeated hour, where the order of the rows does not tell",
    )

    add = parser.add_argument_group("columns and layout").add_argument
    add("--null", action="append", metavar="TEXT", help="a further marker of missing values")
    add("--rename", action="append", type=_pair, metavar="A=B", help="read the file's A as B")
    add("--drop", action="append", metavar="COLUMNS", help="leave out columns of the file")
    add("--type", action="append", type=_pair, metavar="COLUMN=TYPE", help="a new column's type")
    add("--columns", action="append", metavar="NAMES", help="for a file with no header")
    add("--encoding", metavar="NAME", help="such as cp1252 or utf-16 (default: UTF-8)")
    add("--sheet", metavar="NAME", help="which sheet of a workbook")
    add("--skip", type=int, metavar="N", help="the header comes after N lines")
    add("--delimiter", metavar="C", help="between fields; 'tab' for a tab")
    add("--decimal", choices=[".", ","], metavar="C", help="the decimal mark: . or ,")


def _pair(text: str) -> tuple[str, str]:
    old, _, new = text.rpartition("=")
    if not old or not new:
        raise argparse.ArgumentTypeError(
            "write it as FILE_COLUMN=TABLE_COLUMN, or for --type COLUMN=TYPE"
        )
    return old, new


def _options(args: argparse.Namespace) -> Options:
    given = {field.name: getattr(args, field.name) for field in dataclasses.fields(Options)}
    given["rename"], given["type"] = dict(args.rename or ()), dict(args.type or ())
    if args.type and not (args.create or args.add_columns):
        raise UsageError("--type is for new columns, so it needs --create or --add-columns")
    if args.delimiter in ("tab", r"\t"):
        given["delimiter"] = "\t"
    try:
        return Options(**{name: value for name, value in given.items() if value is not None})
    except ProgrammingError as error:
        raise UsageError(str(error)) from None


def run(args: argparse.Namespace) -> None:
    options = _options(args)
    if (args.source is None) != (args.query is None) or (args.query is not None and args.files):
        raise UsageError("--from and --query go together, in place of files")
    if args.storage and (args.reference or not args.create):
        raise UsageError("--storage is for a new sealed table: give --create, and no --reference")
    query = None if args.query is None else FromQuery(args.source, args.query)
    if not (query or args.files) and sys.stdin.isatty():
        raise UsageError("name the files to load, or pipe one in")
    with Session.connect(args.dsn, args.keys) as session:
        with _progress_bar() as progress:
            if args.reference or session.read(lambda view: view.manifest.reference(args.table)):
                # Loading a sealed table needs no query engine, which is slow to import.
                from pgbulla.cli.references import load_reference

                return load_reference(session, args, options, progress)
            report = load(
                session,
                args.table,
                query or args.files or ["-"],
                options,
                create=args.create,
                storage=args.storage,
                enrol=not args.no_enrol,
                dry_run=args.dry_run,
                progress=progress,
            )
        if report.created:
            print(_definition(report), flush=True)
        elif report.new_columns:
            print(_alteration(report), flush=True)
    if args.create or args.dry_run:
        _show_understood(report)
    _summarise(report, args)


@contextmanager
def _progress_bar() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield lambda step, done, total: None
        return
    from tqdm import tqdm

    # The bar moves the cursor, which the guarded stream would not let it do.
    with tqdm(file=sys.__stderr__, desc="reading", unit="B", unit_scale=True, leave=False) as bar:

        def show(step: str, done: int, total: int) -> None:
            if (step, total) != (bar.desc, bar.total):
                bar.desc, bar.unit = step, " rows" if step == "sealing" else "B"
                bar.reset(total)
            bar.update(done - bar.n)

        yield show


def _definition(report: Report) -> str:
    schema = report.schema
    columns = ",\n".join(f"    {identifier(c.name)} {c.type}" for c in schema.columns)
    unit = next(unit for unit, length in _UNITS.items() if schema.epoch % length == 0)
    storage = f", storage = '{report.storage}'" if report.storage else ""
    return (
        f"CREATE TABLE {identifier(report.table)} (\n{columns}\n)"
        f" WITH (device = '{schema.device.name}', time = '{schema.time.name}',"
        f" epoch = '{counted(schema.epoch // _UNITS[unit], unit)}'{storage});"
    )


def _alteration(report: Report) -> str:
    actions = [f"    ADD COLUMN {identifier(c.name)} {c.type}" for c in report.new_columns]
    return f"ALTER TABLE {identifier(report.table)}\n" + ",\n".join(actions) + ";"


def _show_understood(report: Report) -> None:
    preview = report.preview
    if not preview.rows:
        return
    say(f"device: from {' or '.join(preview.devices)}: {listed(report.devices[:6], 5)}")
    say(f"time: from {' or '.join(preview.times)}: first {preview.span[0]}, last {preview.span[1]}")
    at = report.schema.columns.index(report.schema.time)
    rows = sorted(preview.rows, key=lambda row: row[at] or "")
    cells = [[quoted(column.name)[1:-1] for column in report.schema.columns]]
    cells += [["NULL" if cell is None else quoted(cell)[1:-1] for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        say("  " + " | ".join(map(str.ljust, row, widths)).rstrip())


def _summarise(report: Report, args: argparse.Namespace) -> None:
    for note in report.notes:
        say(f"note: {note}")
    for name, rounding in report.rounded.items():
        column = report.schema.column(name)
        assert column
        say(
            f'rounded {counted(rounding.count, "value")} of "{name}" to fit {column.type},'
            f" first {rounding.before} to {rounding.after} ({rounding.where})"
        )
    if report.narrower:
        say(
            f"note: skipped {counted(report.narrower, 'row')} stored before with fewer columns;"
            " to get the other values in, retract that load and load the files again"
        )
    if report.rejected:
        say(f"rejected {counted(report.rejected, 'row')}: see {args.rejects}")
    new = f" ({len(report.enrolled):,} newly enrolled)" if report.enrolled else ""
    say(
        f"{'dry run: would have loaded' if args.dry_run else 'loaded'}"
        f" {counted(report.added, 'row')} from {counted(len(report.devices), 'device')}{new}"
        f' into "{report.table}"'
        + (f"; skipped {counted(report.skipped, 'duplicate row')}" if report.skipped else "")
        + (f"; this is load {report.id}" if report.id else "")
    )
