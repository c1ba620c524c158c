"""UPDATE and DELETE: the private PostgreSQL finds the changes, which wait here for the commit."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import psycopg
import pyarrow as pa

from pgbulla.core.history import Integers
from pgbulla.core.rows import Rows
from pgbulla.errors import NotSupportedError, ProgrammingError
from pgbulla.manifest.exclusions import check_reason
from pgbulla.manifest.state import Table
from pgbulla.owner import correct, write
from pgbulla.query.executor import Demands, Executor
from pgbulla.query.insert import as_arrow, as_stored, give_defaults
from pgbulla.query.plan.lexer import quote
from pgbulla.query.plan.scope import Scope
from pgbulla.query.plan.statement import Statement
from pgbulla.query.query import Manner, Query
from pgbulla.verify.ledger import Draft
from pgbulla.verify.verdict import Verdict

Run = Callable[[], psycopg.Cursor[Any]]


class _Changes(NamedTuple):
    """Each changed row's id, and its time before. `new` is None for a DELETE."""

    ids: Integers
    times: Integers
    new: pa.RecordBatch | None

    def slice(self, start: int, stop: int) -> "_Changes":
        new = None if self.new is None else self.new.slice(start, stop - start)
        return _Changes(self.ids[start:stop], self.times[start:stop], new)


def update(
    executor: Executor, statement: Statement, demands: Demands, reason: str, run: Run
) -> tuple[psycopg.Cursor[Any], Verdict]:
    """`run` runs the statement. Its cursor has the count, and the rows of RETURNING."""
    if any(token.means("tablesample") for token in statement.tokens):
        raise NotSupportedError(f"{statement.verb.upper()} cannot take a TABLESAMPLE")

    def check(query: Query) -> None:
        assert query.target
        correct.check_correctable(query.target)
        executor.session.keyring.require_owner()
        if demands.as_sealed:
            raise ProgrammingError("corrections apply to the corrected data: RESET bulla.as_sealed")
        if not reason:
            raise ProgrammingError("a correction needs a reason: first SET bulla.reason = '...'")
        check_reason(reason)

    def action(_: object) -> psycopg.Cursor[Any]:
        if any(token.means("default") for token in statement.tokens):
            for table in executor.evaluator.tables.values():
                give_defaults(executor, table)
        return run()

    manner = Manner(changes=True, planned=check)
    with executor.running(statement, demands, action, manner) as (cursor, query):
        table, verdict = query.target, query.verdict
        assert table and query.row_ids
        if not cursor.rowcount:
            return cursor, verdict
        changes = _changes(executor.evaluator.connection, table, statement.verb == "update")
        own = int(np.searchsorted(changes.ids, query.row_ids.own))
        if own < len(changes.ids):
            made = _draft(query, table, reason, changes.slice(own, len(changes.ids)))
            executor.drafts[table.name] = (*executor.drafts.get(table.name, ()), made)
        if own:
            _, batches = executor.uncommitted[table.name]
            executor.uncommitted[table.name] = (
                table,
                _changed(table, batches, changes.slice(0, own)),
            )
    return cursor, verdict


def _changes(private: psycopg.Connection[Any], table: Table, updated: bool) -> _Changes:
    schema, source = table.schema, f"bulla_private.changes(NULL::public.{quote(table.name)})"
    query = f"""
        SELECT change.id,
               (extract(epoch FROM (change.before).{quote(schema.time.name)}) * 1000000)::bigint
               {", new.*" * updated}
        FROM {source} change,
             LATERAL (SELECT {as_stored(schema.columns)} FROM (SELECT (change.after).*) fields) new
        ORDER BY change.id
    """
    rows = private.execute(query.encode(), binary=True).fetchall()
    ids, times = np.array([row[:2] for row in rows], np.int64).T
    if not updated:
        return _Changes(ids, times, None)
    write.check_not_null(table, new := as_arrow(table, [row[2:] for row in rows]))
    return _Changes(ids, times, new)


def _draft(query: Query, table: Table, reason: str, changes: _Changes) -> Draft:
    assert query.row_ids
    schema, (devices, seqs), new = table.schema, query.row_ids.records(changes.ids), None
    if (rows := changes.new) is not None:
        if not rows[schema.device.name].equals(table.device_values.take(devices)):
            raise NotSupportedError(
                f'a record stays with the device that sealed it, so "{schema.device.name}" cannot'
                " change: DELETE the record, and INSERT it for the other device"
            )
        times = rows[schema.time.name].view(pa.int64()).to_numpy()
        new = Rows(
            devices, seqs, times, dict(zip(schema.payload, schema.slots_of(rows), strict=True))
        )
    history = query.reading(table).ahead(Scope(frozenset(np.unique(devices).tolist())))
    return correct.draft(history, reason, Rows(devices, seqs, changes.times, {}), new)


def _changed(
    table: Table, batches: Sequence[pa.RecordBatch], changes: _Changes
) -> list[pa.RecordBatch]:
    """The transaction's own rows are not sealed yet, so they need no correction."""
    rows = pa.concat_batches([table.schema.widen(batch) for batch in batches])
    kept = rows.take(np.setdiff1d(np.arange(len(rows)), changes.ids))
    return [kept] if changes.new is None else [kept, changes.new]
