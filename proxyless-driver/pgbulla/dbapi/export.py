"""Writing a verified answer, in the clear, to a table of a database that the user trusts."""

import json
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from pgbulla.dbapi.connection import Connection
from pgbulla.errors import NotSupportedError, ProgrammingError
from pgbulla.model.schema import MAX_NAME_BYTES
from pgbulla.query.evaluator import Evaluator
from pgbulla.query.plan.lexer import quote
from pgbulla.query.plan.statement import Statement
from pgbulla.query.query import Manner, Query
from pgbulla.server import trusted
from pgbulla.server.connection import Server
from pgbulla.server.status import system_identifier
from pgbulla.verify.verdict import Verdict


def export(
    connection: Connection, query: Statement, dsn: str, name: str, schema: str | None = None
) -> tuple[int, Verdict]:
    """Creates the table, or replaces its rows, in one transaction. Returns the count of rows."""
    names = [name] if schema is None else [schema, name]
    if not all(0 < len(part.encode()) <= MAX_NAME_BYTES for part in names):
        raise ProgrammingError(f"the name of a table or schema has 1 to {MAX_NAME_BYTES} bytes")
    with connection.using() as executor, closing(Server.connect(dsn)) as target:
        _refuse_untrusted(target, executor.session.server)
        relation, evaluator = ".".join(map(quote, names)), executor.evaluator

        def write(_: object) -> int:
            with target.connection.transaction():
                trusted.make_empty(target, relation, _columns(evaluator, query))
                count = _copy(evaluator, query, target, relation)
                note = {"at": datetime.now(UTC).isoformat(), "verdict": str(executor.verdict)}
                trusted.mark(target, relation, json.dumps(note))
            return count

        def check(planned: Query) -> None:
            verdict = planned.verdict
            if verdict.unverified or verdict.level == "none":
                raise NotSupportedError(f"nothing is written unless verified: {verdict}")

        count, done = executor.run(query, connection.demands(), write, Manner(planned=check))
    return count, done.verdict


def _refuse_untrusted(target: Server, source: Server) -> None:
    """Guards against a slip. Only the address is beyond the reach of a server that lies."""
    if _endpoint(target) == _endpoint(source):
        reason = "it has the same address as the untrusted server"
    elif system_identifier(target) == system_identifier(source):
        reason = "it is the untrusted server, or a copy of it, at another address"
    elif trusted.holds_bulla_tables(target):
        reason = "it holds Bulla tables, so it is not one to trust"
    else:
        return
    raise ProgrammingError(f"refusing to write plaintext to {target.address}: {reason}")


def _endpoint(server: Server) -> tuple[object, int]:
    info = server.connection.info
    return info.hostaddr or Path(info.host).resolve(), info.port


def _columns(evaluator: Evaluator, query: Statement) -> list[tuple[str, str]]:
    empty = f"SELECT * FROM ({query.text}\n) answer WHERE false"
    cursor = evaluator.connection.execute(empty.encode())
    assert cursor.pgresult
    return [
        (column.name, evaluator.rows("SELECT format_type($1::int::oid, $2::int)", *type)[0][0])
        for at, column in enumerate(cursor.description or ())
        for type in [(column.type_code, cursor.pgresult.fmod(at))]
    ]


def _copy(evaluator: Evaluator, query: Statement, target: Server, relation: str) -> int:
    statement = f"COPY ({query.text}\n) TO STDOUT".encode()
    with evaluator.connection.cursor() as reader, reader.copy(statement) as rows:
        return trusted.copy_in(target, relation, rows)
