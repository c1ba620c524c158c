"""The cursor: it sends each kind of statement its way."""

from collections.abc import Iterable, Iterator
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import psycopg
import pyarrow as pa
from psycopg.rows import RowFactory
from psycopg.sql import Composable

from pgbulla.dbapi.refusals import refusal
from pgbulla.dbapi.result import Result
from pgbulla.errors import InterfaceError, NotSupportedError, ProgrammingError
from pgbulla.manifest.state import Table
from pgbulla.owner import admin
from pgbulla.owner.maintain import alter_terms
from pgbulla.query import definitions
from pgbulla.query.executor import APPEND_ONLY, Demands
from pgbulla.query.explain import explain
from pgbulla.query.insert import insert
from pgbulla.query.plan import statement as statements
from pgbulla.query.plan.lexer import quote, starts
from pgbulla.query.plan.statement import Params, Statement
from pgbulla.query.plan.terms import alter_table
from pgbulla.verify.verdict import Verdict

if TYPE_CHECKING:
    import pandas

    from pgbulla.dbapi.connection import Connection

Query = str | bytes | Composable


def query_text(query: Query) -> str:
    if isinstance(query, Composable):
        return query.as_string()
    return query.decode() if isinstance(query, bytes) else query


class Cursor:
    """After a query, `verdict` says what its answer proves. No row is handed over before that."""

    def __init__(self, connection: "Connection", row_factory: RowFactory[Any]) -> None:
        self.connection, self.row_factory = connection, row_factory
        self.arraysize = 1
        self.closed = False
        self._reset()

    def _reset(self) -> None:
        self._result: Result | None = None
        self.verdict: Verdict | None = None
        self.statusmessage: str | None = None
        self.notices: list[str] = []
        self.rowcount = -1

    @property
    def description(self) -> list[psycopg.Column] | None:
        return self._result.description if self._result else None

    def execute(
        self,
        query: Query,
        params: Params = None,
        *,
        verify: str | None = None,
        max_staleness: timedelta | str | None = None,
    ) -> Self:
        """`verify` and `max_staleness` replace the connection's, for this query."""
        found = statements.split(query_text(query))
        if params and len(found) > 1:
            raise ProgrammingError("a query with parameters must be a single statement")
        demands = self.connection.demands(verify, max_staleness)
        self._reset()
        for statement in found:
            self.run(statement, [params], demands)
        return self

    def executemany(self, query: Query, params_seq: Iterable[Params]) -> None:
        each, found = list(params_seq), statements.split(query_text(query))
        if len(found) != 1:
            raise ProgrammingError("executemany takes a single statement")
        self._reset()
        self.rowcount = 0
        for some in [each] if each and found[0].verb == "insert" else [[p] for p in each]:
            self.run(found[0], some, self.connection.demands())

    def run(self, statement: Statement, each: list[Params], demands: Demands) -> None:
        if self.closed:
            raise InterfaceError("the cursor is closed")
        self._reset()
        if statement.verb in ("create", "alter", "drop"):
            statement = statement.unescaped(each[0])
        connection, verb, tokens = self.connection, statement.verb, statement.tokens
        with connection.using() as executor:
            connection.starting(verb)
            if verb == "select":
                self._select(statement, each[0], demands)
            elif verb == "insert":
                self.rowcount, self.verdict = connection.inserting(
                    partial(insert, executor, statement, each, demands)
                )
                self.statusmessage = f"INSERT 0 {self.rowcount}"
            elif verb == "explain":
                self._explain(statement.after(1), each[0], demands)
            elif starts(tokens, "create", "table"):
                create = statements.create_table(statement)
                self.notices = definitions.create_table(
                    executor.session, executor.evaluator, create
                )
                self.statusmessage = "CREATE TABLE"
            elif starts(tokens, "alter", "table"):
                if add := statements.add_columns(statement):
                    self.notices = definitions.add_columns(
                        executor.session, executor.evaluator, add
                    )
                else:
                    self.notices = alter_terms(executor.session, *alter_table(statement))
                self.statusmessage = "ALTER TABLE"
            elif starts(tokens, "drop", "table"):
                names, if_exists = statements.drop_tables(statement)
                admin.drop_tables(executor.session, names, if_exists)
                for name in names:
                    executor.uncommitted.pop(name, None)
                self.statusmessage = "DROP TABLE"
            elif (
                verb in ("begin", "start", "commit", "end", "rollback", "abort") and len(tokens) < 3
            ):
                connection.control(verb)
                self.statusmessage = verb.upper()
            elif (
                verb == "show" or starts(tokens, "set", "time") or starts(tokens, "set", "timezone")
            ):
                self._take(Result(self._evaluate(statement.text, each[0])))
            elif verb in ("update", "delete", "truncate", "merge"):
                raise NotSupportedError(f"{verb.upper()} is refused. {APPEND_ONLY}")
            else:
                raise refusal(tokens)

    def _select(self, statement: Statement, params: Params, demands: Demands) -> None:
        executor = self.connection.executor
        with executor.ready(statement, params, demands, direct=True) as ready:
            executor.evaluator.start("SET TRANSACTION READ ONLY")
            cursor = self._evaluate(ready.statement.text, params)
        later = None
        if ready.direct is not None:
            names = [column.name for column in cursor.description or ()]
            later = partial(self._as_rows, ready.steps[0][0].table, names)
        self._take(Result(cursor, ready.direct, later))
        self.statusmessage, self.verdict = f"SELECT {self.rowcount}", ready.verdict

    def _explain(self, statement: Statement, params: Params, demands: Demands) -> None:
        if analyze := statement.tokens[0].means("analyze", "analyse"):
            statement = statement.after(1)
        if statement.verb != "select":
            raise NotSupportedError("EXPLAIN takes a query, and no option but ANALYZE")
        with self.connection.executor.ready(statement, params, demands, dry=not analyze) as ready:
            lines = list(explain(ready))
        self._take(Result(self._evaluate('SELECT unnest(%s::text[]) AS "QUERY PLAN"', [lines])))

    def _as_rows(self, table: Table, names: list[str], rows: pa.Table) -> psycopg.Cursor[Any]:
        """Passes a direct scan through PostgreSQL after all, so that values are psycopg's."""
        with self.connection.using() as executor, executor.evaluator.transaction():
            types = {column.name: column.type for column in table.schema.columns}
            places = [f"c{at}" for at in range(len(names))]
            columns = [f"{at} {types[n]}" for at, n in zip(places, rows.column_names, strict=True)]
            executor.evaluator.run(f"CREATE TEMPORARY TABLE answer ({', '.join(columns)})")
            executor.evaluator.load("pg_temp.answer", rows.rename_columns(places).to_batches())
            outputs = [f"{at} AS {quote(name)}" for at, name in zip(places, names, strict=True)]
            return self._evaluate(f"SELECT {', '.join(outputs)} FROM pg_temp.answer", None)

    def _evaluate(self, text: str, params: Params) -> psycopg.Cursor[Any]:
        connection = self.connection.executor.evaluator.connection
        return connection.cursor(row_factory=self.row_factory).execute(text.encode(), params)

    def _take(self, result: Result) -> None:
        self._result, self.rowcount = result, result.rowcount

    @property
    def result(self) -> Result:
        if self.closed:
            raise InterfaceError("the cursor is closed")
        if self._result is None or self._result.description is None:
            raise ProgrammingError("the last operation didn't produce a result")
        return self._result

    def fetchone(self) -> Any:
        return self.result.cursor.fetchone()

    def fetchmany(self, size: int = 0) -> list[Any]:
        return self.result.cursor.fetchmany(size or self.arraysize)

    def fetchall(self) -> list[Any]:
        return self.result.cursor.fetchall()

    def fetch_arrow(self) -> pa.Table:
        return self.result.arrow()

    def fetch_df(self) -> "pandas.DataFrame":
        """Like pandas.read_sql, this gives numeric columns as floats."""
        table = self.fetch_arrow()
        arrays = [
            array.cast(pa.string()).cast(pa.float64()) if pa.types.is_decimal(array.type) else array
            for array in table.columns
        ]
        return pa.table(arrays, names=table.column_names).to_pandas()

    def __iter__(self) -> Iterator[Any]:
        return iter(self.result.cursor)

    def setinputsizes(self, sizes: object) -> None:
        pass

    def setoutputsize(self, size: object, column: object = None) -> None:
        pass

    def close(self) -> None:
        self.closed, self._result = True, None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
