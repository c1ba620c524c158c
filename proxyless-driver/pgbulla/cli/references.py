"""`bulla load` and `bulla status` for reference tables."""

import argparse
from contextlib import closing
from dataclasses import replace
from typing import Any

from pgbulla.cli import say
from pgbulla.dbapi.connection import Connection
from pgbulla.errors import ProgrammingError
from pgbulla.files import Options, plain
from pgbulla.files.source import Progress
from pgbulla.query.executor import Demands, Executor
from pgbulla.query.plan.lexer import quote
from pgbulla.query.relations.texts import insertion
from pgbulla.read.cache import DEFAULT_BYTES
from pgbulla.read.session import Session
from pgbulla.verify.verdict import counted


def load_reference(
    session: Session, args: argparse.Namespace, options: Options, progress: Progress
) -> None:
    """In one transaction, with any CREATE or ALTER."""
    session.keyring.require_owner()
    name, origin = args.table, (args.source, args.query) if args.query else args.files or ["-"]
    with closing(Executor(session, options.timezone, DEFAULT_BYTES)) as executor:
        connection = Connection(executor, Demands())
        if not (table := connection.catalog().tables.get(name)) and not args.create:
            raise ProgrammingError(f'there is no reference table "{name}": add --create')
        known = {c.name: c.type for c in (table.columns if table else ()) if not c.generated}
        options = replace(options, add_columns=options.add_columns or not table)
        locale = session.manifest.locale
        with plain.read_plain(name, origin, options, known, progress, locale) as source:
            texts = plain.texts(source)
        if not texts and (source.rows or not table):
            raise ProgrammingError(f'the files have no rows with a column for "{name}"')
        new = [
            f"{quote(c.name)} {c.type}" for c in plain.own_columns(source) if c.name not in known
        ]
        added = ", ".join(f"ADD COLUMN {column}" for column in new)
        change = f"CREATE TABLE {quote(name)} ({', '.join(new)})"
        if new:
            connection.execute(change := f"ALTER TABLE {quote(name)} {added}" if table else change)
        count = 0
        if texts:
            table = connection.catalog().tables[name]
            statement, params = insertion(executor, name, table, texts, only_new=True)
            count = connection.execute(statement.text, params).rowcount
        if not args.dry_run:
            connection.commit()
    if new:
        print(f"{change};", flush=True)
    for note in source.notes:
        say(f"note: {note.replace('NULL, as the file', 'the default, as the file')}")
    for column, rounding in source.rounded.items():
        say(f'rounded {counted(rounding.count, "value")} of "{column}", first at {rounding.where}')
    if source.rejected:
        say(f"rejected {counted(source.rejected, 'row')}: see {args.rejects}")
    skipped = source.rows - count
    say(
        f"{'dry run: would have loaded' if args.dry_run else 'loaded'} {counted(count, 'row')} into"
        f' the reference table "{name}"'
        + f"; skipped {counted(skipped, 'duplicate row')}"
        * bool(skipped)
    )


def reference_status(connection: Connection, name: str) -> dict[str, Any]:
    cursor = connection.execute(f"SELECT count(*) FROM public.{quote(name)}")
    assert cursor.verdict
    [(rows,)], [read] = cursor, cursor.verdict.references
    checked = {"rows": rows, "version": read.version, "written_at": read.written_at}
    return {"table": name, "reference": True, "checked": checked}


def reference_lines(report: dict[str, Any]) -> list[str]:
    checked = report["checked"]
    return [
        report["table"],
        f"  checked: a reference table of {counted(checked['rows'], 'row')}, at version"
        f" {checked['version']}, written at {checked['written_at']:%Y-%m-%d %H:%M:%S} UTC",
    ]
