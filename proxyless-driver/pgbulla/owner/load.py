"""Loading files into a table: all of their new rows, or none."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby

import psycopg
import pyarrow as pa

from pgbulla.errors import DataError, OperationalError, ProgrammingError
from pgbulla.files import Options, Source, read_files
from pgbulla.files.chunk import listed
from pgbulla.files.convert import Rounding
from pgbulla.files.database import read_query
from pgbulla.files.defaults import Defaults
from pgbulla.files.remarks import Preview
from pgbulla.files.repeats import new_rows
from pgbulla.files.source import Progress, lookalikes
from pgbulla.manifest.state import Manifest, Table, device_name
from pgbulla.model.schema import Column, Schema
from pgbulla.owner import admin
from pgbulla.owner.defaults import defaults_of
from pgbulla.owner.provenance import load_id, note_files
from pgbulla.owner.write import appending, check_signer
from pgbulla.read.session import Session
from pgbulla.verify.window import Window

_Existing = Callable[[str, Window], Iterator[pa.RecordBatch]]
_Append = Callable[[pa.RecordBatch], None]


@dataclass(frozen=True)
class FromQuery:
    """In place of files: a query on another PostgreSQL."""

    dsn: str
    query: str


@dataclass
class Report:
    """What a load did, or after a dry run what it would do. It has an `id` if it added rows.

    `narrower` counts the skipped rows that have values in columns added since they were stored.
    `storage` is that of a new table, unless it is rows by default.
    """

    table: str
    schema: Schema
    created: bool
    devices: list[str]
    enrolled: list[str]
    rejected: int
    rounded: dict[str, Rounding]
    notes: list[str] = field(default_factory=list)
    added: int = 0
    skipped: int = 0
    narrower: int = 0
    new_columns: Sequence[Column] = ()
    id: str | None = None
    preview: Preview = field(default_factory=Preview)
    storage: str | None = None


def load(
    session: Session,
    name: str,
    paths: Sequence[str | os.PathLike[str]] | FromQuery,
    options: Options | None = None,
    *,
    create: bool = False,
    storage: str | None = None,
    enrol: bool = True,
    dry_run: bool = False,
    progress: Progress = lambda step, done, total: None,
) -> Report:
    """The table, its new columns and its new devices are committed first, then all rows at once.

    Each step skips what is already there, so a load that was cut short can simply be run again.
    """
    with session.snapshot() as snapshot:
        name = _table_name(name, snapshot.manifest)
        table = snapshot.manifest.tables.get(name)
    if table is None and not create:
        raise psycopg.errors.UndefinedTable(
            f'there is no Bulla table "{name}"; --create infers one from the files'
        )
    if table and storage and table.packed != (storage == "packed"):
        raise ProgrammingError(
            f'table "{name}" exists, and is packed: leave out --storage'
            if table.packed
            else f'table "{name}" exists, with rows: leave out --storage, or first run ALTER TABLE'
            " with SET (storage = 'packed')"
        )
    if not storage and snapshot.manifest.default_storage == "packed":
        storage = "packed"
    schema, roster = (table.schema, table.devices) if table else (None, {})
    defaults = defaults_of(session.keyring, table) if table else {}
    how = (
        replace(options or Options(), table=name if table else None),
        schema,
        progress,
        snapshot.manifest.locale,
    )
    with (
        read_query(paths.dsn, paths.query, *how)
        if isinstance(paths, FromQuery)
        else read_files(paths, *how)
    ) as source:
        new = [device for device in source.devices if device not in roster]
        if new and not enrol:
            raise DataError(f'not enrolled in "{name}", and --no-enrol is given: {listed(new)}')
        report = Report(
            name, source.schema, not table, source.devices, new, source.rejected, source.rounded
        )
        report.notes = source.notes + lookalikes(roster, new)
        report.preview, report.storage = source.preview, None if table else storage
        left = {column: text for column, text in defaults.items() if column in source.defaulted}
        transfer = partial(
            _transfer, source, Defaults(source.schema, left, source.literals), progress
        )
        report.new_columns = source.schema.columns[len(schema.columns) :] if schema else ()
        if not dry_run:
            # A new column or device is for good, so a refusal must come before either.
            if table and (new or report.new_columns) and _may_refuse(session, table, source):
                with _rehearsing(session, source, report) as (existing, append):
                    transfer(existing, append, replace(report))
            if table is None:
                created = admin.create_table(
                    session, name, source.schema, if_not_exists=True, storage=storage
                )
                _check_columns(created, source)
            if types := {column.name: column.type for column in report.new_columns}:
                admin.add_columns(session, name, types, optional=types)
            if new:
                report.enrolled = admin.enrol(session, name, dict.fromkeys(new))
        if source.rows:
            files = source.names if isinstance(paths, FromQuery) else [os.fspath(p) for p in paths]
            with (
                _rehearsing(session, source, report)
                if dry_run
                else _writing(session, source, files, report)
            ) as (existing, append):
                transfer(existing, append, report)
    return report


def _table_name(name: str, manifest: Manifest) -> str:
    """A plain word means what it means in SQL, unless a table has exactly that name."""
    plain = re.fullmatch(r"\w+", name, re.ASCII)
    return name.lower() if plain and name not in manifest.tables else name


def _may_refuse(session: Session, table: Table, source: Source) -> bool:
    """Whether some rows could overlap a thinned epoch, or be of a device that no host signs as."""
    known = [table.devices[name] for name in source.devices if name in table.devices]
    return any(table.budget or not session.keyring.signs_as(table, device) for device in known)


def _check_columns(table: Table, source: Source, unadded: Sequence[Column] = ()) -> None:
    ours, theirs = source.schema, table.schema
    columns = (*theirs.columns, *unadded)
    if (ours.columns, ours.device, ours.time) != (columns, theirs.device, theirs.time):
        raise OperationalError(
            f'table "{table.name}" was defined anew while the files were read; load them again'
        )


@contextmanager
def _writing(
    session: Session, source: Source, files: Sequence[str], report: Report
) -> Iterator[tuple[_Existing, _Append]]:
    """The devices are locked, so a second load of the same rows waits and then finds them."""
    with appending(session, {report.table: source.devices}) as appenders:
        [appender] = appenders.values()
        _check_columns(appender.table, source)
        yield appender.existing, appender.append
        if report.added:
            appender.wait()
            note_files(session, appender.table, appender.incarnation, files)
            report.id = load_id(appender.incarnation)


@contextmanager
def _rehearsing(
    session: Session, source: Source, report: Report
) -> Iterator[tuple[_Existing, _Append]]:
    with session.snapshot() as snapshot:
        heads = {}
        if table := snapshot.manifest.tables.get(report.table):
            _check_columns(table, source, report.new_columns)
            known = [table.devices[device] for device in source.devices if device in table.devices]
            history = snapshot.history(table, known)
            heads = {head.device.name: head for head in history.heads}

        def existing(device: str, window: Window) -> Iterator[pa.RecordBatch]:
            if device in heads:
                yield from history.as_written(heads[device], window)

        def append(batch: pa.RecordBatch) -> None:
            for value in batch[source.schema.device.name][:1].to_pylist():
                if table and (head := heads.get(device_name(value))):
                    check_signer(session.keyring, table, head.device)

        yield existing, append


def _transfer(
    source: Source,
    defaults: Defaults,
    progress: Progress,
    existing: _Existing,
    append: _Append,
    report: Report,
) -> None:
    schema = source.schema
    device_at, time_at = schema.columns.index(schema.device), schema.columns.index(schema.time)

    def stored(device: str, first: int, last: int) -> Iterator[pa.RecordBatch]:
        return map(defaults.blanked, existing(device, Window(first, last)))

    for device, batches in groupby(
        source.batches(), lambda b: device_name(b[device_at][0].as_py())
    ):
        for rows, read, narrower in new_rows(
            batches, time_at, partial(stored, device), source.files == 1
        ):
            append(defaults.filled(rows))
            report.added += len(rows)
            report.narrower += narrower
            report.skipped += read - len(rows)
            progress("sealing", report.added + report.skipped, source.rows)
