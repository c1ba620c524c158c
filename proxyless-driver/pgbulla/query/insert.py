"""INSERT: the private PostgreSQL makes the rows, which wait here until the commit seals them."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import psycopg
import pyarrow as pa
import pyarrow.compute as pc

from pgbulla.errors import DataError, NotSupportedError, ProgrammingError
from pgbulla.manifest.state import Table, device_name
from pgbulla.owner import admin, write
from pgbulla.query.executor import Demands, Executor
from pgbulla.query.plan.lexer import outermost
from pgbulla.query.plan.statement import Params, Statement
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
        (oid, rows), query = executor.run(statement, demands, partial(_rows, statement, some))
        if not (table := executor.evaluator.tables.get(oid)):
            name = query.ordinary.by_oid[oid].table.name if oid in query.ordinary.by_oid else "that"
            raise NotSupportedError(f'"{name}" is not a Bulla table: insert into it with psql')
        name = table.name
        if rows:
            batch = _as_arrow(table, rows)
            write.check_not_null(table, batch)
            earlier, batches = executor.uncommitted.get(name, (table, []))
            if table.uuid != earlier.uuid:
                raise ProgrammingError(_CHANGED.format(name))
            executor.uncommitted[name] = table, batches
            batches.append(batch)
            count += len(rows)
    return count, query.verdict


def _rows(
    statement: Statement, each: Sequence[Params], private: psycopg.Connection[Any]
) -> tuple[int, list[Any]]:
    """The OID of the table that it inserts into, and the rows. The wrapper stores none."""
    with private.cursor(binary=True) as cursor:
        query = f"{statement.text}\nRETURNING *".encode()
        if len(each) == 1:
            cursor.execute(query, each[0])
        else:
            cursor.executemany(query, [params or () for params in each], returning=True)
        assert cursor.pgresult
        oid, rows = cursor.pgresult.ftable(0), cursor.fetchall()
        while cursor.nextset():
            rows += cursor.fetchall()
    return oid, rows


def _as_arrow(table: Table, rows: list[Any]) -> pa.RecordBatch:
    arrays = []
    for column, values in zip(table.schema.columns, zip(*rows, strict=True), strict=True):
        if column.type.name == "uuid":
            values = tuple(value and value.bytes for value in values)
        if column.type.name == "numeric" and any(v is not None and v.is_nan() for v in values):
            raise DataError(f'column "{column.name}" cannot hold NaN')
        arrays.append(pa.array(values, column.type.arrow))
    return pa.record_batch(arrays, schema=table.schema.arrow)


def commit(executor: Executor) -> None:
    """Enrols new devices, then seals all the rows or none."""
    session, waiting = executor.session, dict(executor.uncommitted)
    executor.uncommitted.clear()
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
    if not runs:
        return
    with write.appending(session, {name: list(runs[name]) for name in runs}) as appenders:
        for name, appender in appenders.items():
            old, new = waiting[name][0], appender.table
            if old.uuid != new.uuid:
                raise ProgrammingError(_CHANGED.format(name))
            for rows in runs[name].values():
                for batch in rows.to_batches(_BATCH_ROWS):
                    appender.append(new.schema.widen(batch))
