"""Running a query to save its proof, and running it again from the proof alone.

This is all that saved proofs ask of the query engine.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import psycopg

from pgbulla.errors import DataError, NotSupportedError, OperationalError
from pgbulla.postgres.limits import Limits
from pgbulla.query import clock
from pgbulla.query.evidence import Evidence
from pgbulla.query.executor import Demands, Executor
from pgbulla.query.plan.statement import split
from pgbulla.verify.verdict import Verdict

MAX_QUERY = 1 << 20
# Timed out, out of memory, and past temp_file_limit.
_EXHAUSTED = ("57014", "53200", "53400")


class Proved(NamedTuple):
    """Running `query` on `connection` gives the answer."""

    connection: psycopg.Connection[Any]
    query: str
    verdict: Verdict
    unrepeatable: list[str]


@contextmanager
def recording(executor: Executor, evidence: Evidence, demands: Demands) -> Iterator[Proved]:
    """The executor's session is a RecordingSession of this evidence."""
    [(zone, now)] = executor.evaluator.rows("SELECT current_setting('TimeZone'), now()")
    evidence.time_zone, evidence.now = zone, now.isoformat()
    with _running(executor, evidence, demands) as proved:
        if names := ", ".join(proved.verdict.unverified):
            raise NotSupportedError(f"nothing can be proved of an ordinary table: {names}")
        yield proved


@contextmanager
def replaying(executor: Executor, evidence: Evidence, limits: Limits) -> Iterator[Proved]:
    """The executor's session is a ReplaySession of this evidence."""
    executor.evaluator.confine(limits)
    try:
        with _running(executor, evidence, Demands()) as proved:
            proved.connection.execute("SET TRANSACTION READ ONLY")
            yield proved
    except (psycopg.Error, MemoryError) as error:
        ours = isinstance(error, MemoryError) or "out of memory" in str(error)
        if ours or executor.evaluator.broken or getattr(error, "sqlstate", None) in _EXHAUSTED:
            raise OperationalError(
                f"the proof's query was stopped at {limits.seconds} s or {limits.megabytes:,} MiB."
                " If you trust it, raise --time-limit or --memory-limit"
            ) from None
        raise


@contextmanager
def _running(executor: Executor, evidence: Evidence, demands: Demands) -> Iterator[Proved]:
    if len(evidence.query) > MAX_QUERY:
        raise NotSupportedError(f"a proof's query has at most {MAX_QUERY:,} characters")
    statements = split(evidence.query)
    if [statement.verb for statement in statements] != ["select"]:
        raise DataError("that is not the proof of a single query")
    evaluator = executor.evaluator
    evaluator.mirror(executor.session.manifest)
    statement = clock.at_moment(statements[0], evidence.now, evaluator.connection)
    unrepeatable = clock.unrepeatable(statement, evaluator.connection)
    with executor.ready(statement, None, demands) as ready:
        yield Proved(evaluator.connection, ready.statement.text, ready.verdict, unrepeatable)
