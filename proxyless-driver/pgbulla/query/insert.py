"""INSERT: the private PostgreSQL makes the rows, which wait here until the commit seals them."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import psycopg
import pyarrow as pa
import pyarrow.compute as pc

from pgbulla.errors import DataError, NotSupportedError, ProgrammingError
from pgbulla.manifest.state import Table, device_name
from pgbulla.model.schema import Column
from pgbulla.model.types import Family, for_each_family
from pgbulla.owner import admin, correct, write
from pgbulla.owner.defaults import defaults_of
from pgbulla.query.executor import Demands, Executor
from pgbulla.query.plan.lexer import outermost, quote
from pgbulla.query.plan.statement import Params, Statement, table_name
from pgbulla.verify.verdict import Verdict

_BATCH_ROWS = 65_536
_CHANGED = 'table "{}" changed before its rows were committed'


def insert(
    executor: Executor, statement: Statement, each: Sequence[Params], demands: Demands
) -> tuple[int, Verdict]:
    """Runs the statement with each set of parameters. Returns the count of new rows."""
    if any(token.means("returning") for _, token in outermost(statement.tokens)):
        raise NotSupportedError("INSERT ... RETURNING is not supported")
    count, reads = 0, any(token.means("from", "table") for token in statement.tokens)
    # A statement that reads tables needs other records for other parameters.
    for some in [[params] for params in each] if reads else [each]:
        action = partial(_rows, executor, statement, some)
        (oid, rows), query = executor.run(statement, demands, action)
        if not (table := executor.evaluator.tables.get(oid)):
            name = query.ordinary.by_oid[oid].table.name if oid in query.ordinary.by_oid else "that"
            raise NotSupportedError(f'"{name}" is not a Bulla table: insert into it with psql')
        name = table.name
        if rows:
            batch = as_arrow(table, rows)
            write.check_not_null(table, batch)
            earlier, batches = executor.uncommitted.get(name, (table, []))
            if table.uuid != earlier.uuid:
                raise ProgrammingError(_CHANGED.format(name))
            executor.uncommitted[name] = table, batches
            batches.append(batch)
            count += len(rows)
    return count, query.verdict


def as_stored(columns: Sequence[Column]) -> str:
    """SQL's list of the columns, with each literal as the text that a record holds."""
    names = [(column, quote(column.name)) for column in columns]
    return ", ".join(f"bulla_private.literal({n})" if c.type.literal else n for c, n in names)


def give_defaults(executor: Executor, table: Table, schema: str = "public") -> None:
    """Tables are mirrored for any keyring, so they get these only for the statement in hand."""
    for column, text in defaults_of(executor.session.keyring, table).items():
        action = f"ALTER {quote(column.name)} SET DEFAULT {text}"
        executor.evaluator.run(f"ALTER TABLE {schema}.{quote(table.name)} {action}")


def _prepared(executor: Executor, statement: Statement) -> tuple[int | None, str]:
    """The OID of the statement's table, if it is Bulla's, and what is to follow RETURNING."""
    into = next((at for at, token in outermost(statement.tokens) if token.means("into")), None)
    if into is not None:
        name = None
        with suppress(ProgrammingError):
            name, _ = table_name(statement.tokens[into + 1 :])
        for oid, table in executor.evaluator.tables.items():
            if table.name == name:
                give_defaults(executor, table)
                return oid, as_stored(table.schema.columns)
    return None, "*"


def _rows(
    executor: Executor,
    statement: Statement,
    each: Sequence[Params],
    private: psycopg.Connection[Any],
) -> tuple[int, list[Any]]:
    """The OID of the table that it inserts into, and the rows. The wrapper stores none."""
    with private.cursor(binary=True) as cursor:
        oid, columns = _prepared(executor, statement)
        if each != [None]:
            columns = columns.replace("%", "%%")
        query = f"{statement.text}\nRETURNING {columns}".encode()
        if len(each) == 1:
            cursor.execute(query, each[0])
        else:
            cursor.executemany(query, [params or () for params in each], returning=True)
        assert cursor.pgresult
        oid, rows = oid or cursor.pgresult.ftable(0), cursor.fetchall()
        while cursor.nextset():
            rows += cursor.fetchall()
    return oid, rows


def _unchanged(column: Column, values: Sequence[Any]) -> Sequence[Any]:
    return values


def _without_nan(column: Column, values: Sequence[Any]) -> Sequence[Any]:
    if any(value is not None and value.is_nan() for value in values):
        raise DataError(f'column "{column.name}" cannot hold NaN')
    return values


# From the values that psycopg makes to those that Arrow takes.
_FOR_ARROW: Mapping[Family, Callable[[Column, Sequence[Any]], Sequence[Any]]] = for_each_family(
    {
        Family.TEXT: _unchanged,
        Family.BYTES: _unchanged,
        Family.UUID: lambda _, values: [value and value.bytes for value in values],
        Family.INTEGER: _unchanged,
        Family.DECIMAL: _without_nan,
        Family.FLOAT: _unchanged,
        Family.BOOLEAN: _unchanged,
        Family.DATE: _unchanged,
        Family.INSTANT: _unchanged,
        Family.LOCAL_TIME: _unchanged,
        Family.LITERAL: _unchanged,
    }
)


def as_arrow(table: Table, rows: list[Any]) -> pa.RecordBatch:
    arrays = [
        pa.array(_FOR_ARROW[column.type.family](column, values), column.type.arrow)
        for column, values in zip(table.schema.columns, zip(*rows, strict=True), strict=True)
    ]
    return pa.record_batch(arrays, schema=table.schema.arrow)


def commit(executor: Executor, first: Callable[[admin.Amendment], None] | None = None) -> None:
    """Enrols new devices, then seals all the rows and signs all the corrections, or none.

    `first` declares more in the same entry, before any of that is signed.
    """
    session, waiting, drafts = executor.session, dict(executor.uncommitted), dict(executor.drafts)
    executor.end_transaction()
    runs: dict[str, dict[str, pa.Table]] = {}
    for name, (table, batches) in waiting.items():
        device, time = table.schema.device.name, table.schema.time.name
        rows = pa.Table.from_batches(map(table.schema.widen, batches))
        rows = rows.sort_by([(device, "ascending"), (time, "ascending")])
        runs[name], start = {}, 0
        for run in pc.value_counts(rows[device]).to_pylist():
            runs[name][device_name(run["values"])] = rows.slice(start, run["counts"])
            start += run["counts"]
        if runs[name].keys() - table.devices.keys():
            admin.enrol(session, name, dict.fromkeys(runs[name]))

    def declare(amendment: admin.Amendment) -> None:
        if first:
            first(amendment)
        if drafts:
            correct.declare(amendment, drafts)

    amend = declare if first or drafts else None
    if not (devices := {name: list(each) for name, each in runs.items() if each}):
        if amend:
            with admin.amending(session) as amendment:
                amend(amendment)
        return
    with write.appending(session, devices, amend) as appenders:
        for name, appender in appenders.items():
            old, new = waiting[name][0], appender.table
            if old.uuid != new.uuid:
                raise ProgrammingError(_CHANGED.format(name))
            for rows in runs[name].values():
                for batch in rows.to_batches(_BATCH_ROWS):
                    appender.append(new.schema.widen(batch))
