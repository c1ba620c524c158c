"""Running a query to save its proof, and running it again from the proof alone.

This is all that saved proofs ask of the query engine.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import psycopg
from psycopg.pq import DiagnosticField

from pgbulla.errors import DataError, NotSupportedError, OperationalError
from pgbulla.model.relations import with_used
from pgbulla.postgres.limits import Limits, growing_at_most
from pgbulla.query import clock
from pgbulla.query.evidence import Evidence
from pgbulla.query.executor import Demands, Executor
from pgbulla.query.plan.statement import Statement, parse, split
from pgbulla.query.query import Manner, Query
from pgbulla.verify.verdict import Verdict

MAX_QUERY = 1 << 20
# Timed out, out of memory, and past temp_file_limit.
_EXHAUSTED = ("57014", "53200", "53400")
_SYNTAX_ERROR = b"42601"
# Runs a query, and gives its answer as it is to be printed.
Render = Callable[[psycopg.Connection[Any], str], Iterable[bytes]]


class Proved(NamedTuple):
    answer: list[bytes]
    verdict: Verdict
    unrepeatable: list[str]


def record(executor: Executor, evidence: Evidence, demands: Demands, render: Render) -> Proved:
    """The executor's session is a RecordingSession of this evidence."""
    [(zone, now)] = executor.evaluator.rows("SELECT current_setting('TimeZone'), now()")
    evidence.time_zone, evidence.now = zone, now.isoformat()
    proved = _run(executor, evidence, demands, render)
    evidence.parts = {each.name: each.part.pieces for each in proved.verdict.tables if each.part}
    return proved


def replay(executor: Executor, evidence: Evidence, limits: Limits, render: Render) -> Proved:
    """The executor's session is a ReplaySession of this evidence."""
    executor.evaluator.confine(limits)
    try:
        with growing_at_most(limits.megabytes):
            return _run(executor, evidence, Demands(as_sealed=evidence.as_sealed), render)
    except (psycopg.Error, MemoryError) as error:
        ours = isinstance(error, MemoryError) or "out of memory" in str(error)
        if ours or executor.evaluator.broken or getattr(error, "sqlstate", None) in _EXHAUSTED:
            raise OperationalError(
                f"the proof's query was stopped at {limits.seconds} s or {limits.megabytes:,} MiB."
                " If you trust it, raise --time-limit or --memory-limit"
            ) from None
        raise


def _run(executor: Executor, evidence: Evidence, demands: Demands, render: Render) -> Proved:
    if len(evidence.query) > MAX_QUERY:
        raise NotSupportedError(f"a proof's query has at most {MAX_QUERY:,} characters")
    statements = split(evidence.query)
    if [statement.verb for statement in statements] != ["select"] or "\0" in evidence.query:
        raise DataError("that is not the proof of a single query")
    evaluator = executor.evaluator

    def at_moment(statement: Statement) -> Statement:
        return clock.at_moment(statement, evidence.now, evaluator.connection)

    executor.mirror.rewrite = lambda query: at_moment(parse(query)).text
    executor.refresh(mirrored=True)
    statement, catalog = at_moment(statements[0]), executor.relations.catalog
    named = with_used(statement.names(), views := catalog.views) & catalog.definitions.keys()
    _check_syntax(statement.text, evaluator.connection)
    unrepeatable = clock.unrepeatable(
        parse("\n".join([statement.text, *(views[name].query for name in named & views.keys())])),
        evaluator.connection,
    )
    answer, query = executor.run(
        statement,
        demands,
        lambda private: list(render(private, statement.text)),
        Manner(planned=_refuse_ordinary_tables, parts=evidence.parts),
    )
    named.update(table.name for table in query.verdict.references)
    return Proved(answer, replace(query.verdict, named=sorted(named)), unrepeatable)


def _check_syntax(text: str, private: psycopg.Connection[Any]) -> None:
    """Only PostgreSQL knows for certain where a string ends, and it prepares just one statement.

    A second one could end the read-only transaction, and lift the time limit.
    """
    result = private.pgconn.prepare(b"", text.encode())
    if result.error_field(DiagnosticField.SQLSTATE) == _SYNTAX_ERROR:
        raise psycopg.errors.error_from_result(result)


def _refuse_ordinary_tables(query: Query) -> None:
    if names := ", ".join(query.verdict.unverified):
        raise NotSupportedError(f"nothing can be proved of an ordinary table: {names}")
