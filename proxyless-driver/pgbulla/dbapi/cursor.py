"""The cursor: it sends each kind of statement its way."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing
from datetime import timedelta
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, Self, cast

import psycopg
import pyarrow as pa
from psycopg.rows import RowFactory
from psycopg.sql import Composable

from pgbulla.dbapi.copy import copying
from pgbulla.dbapi.refusals import refusal
from pgbulla.dbapi.result import Result
from pgbulla.dbapi.settings import setting_of
from pgbulla.errors import InterfaceError, NotSupportedError, ProgrammingError
from pgbulla.owner.options import alter_options
from pgbulla.query import alter, definitions
from pgbulla.query.direct import Direct
from pgbulla.query.executor import WRITING, Demands
from pgbulla.query.explain import explain
from pgbulla.query.insert import insert
from pgbulla.query.plan import statement as statements
from pgbulla.query.plan.lexer import starts
from pgbulla.query.plan.statement import Params, Statement
from pgbulla.query.query import Manner
from pgbulla.query.relations.changes import change, our_target
from pgbulla.query.relations.drops import drop_tables
from pgbulla.query.update import update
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
        self._reset()
        for statement in found:
            self.run(statement, [params], self.connection.demands(verify, max_staleness))
        return self

    def executemany(self, query: Query, params_seq: Iterable[Params]) -> None:
        each, found = list(params_seq), statements.split(query_text(query))
        if len(found) != 1:
            raise ProgrammingError("executemany takes a single statement")
        self._reset()
        self.rowcount = 0
        for some in [each] if each and found[0].verb in WRITING else [[p] for p in each]:
            self.run(found[0], some, self.connection.demands())

    def stream(
        self,
        query: Query,
        params: Params = None,
        *,
        verify: str | None = None,
        max_staleness: timedelta | str | None = None,
    ) -> Generator[Any, None, None]:
        """The rows of a query as they are checked, in bounded memory.

        The answer is complete, and `verdict` is set, only once the last has come.
        """
        found, connection = statements.split(query_text(query)), self.connection
        if [statement.verb for statement in found] != ["select"]:
            raise ProgrammingError("stream() takes a single query")
        self._start()

        def start(private: psycopg.Connection[Any]) -> tuple[list[Any], Generator[Any, Any, Any]]:
            cursor = private.cursor(row_factory=self.row_factory)
            rows = cast(Generator[Any, Any, Any], cursor.stream(found[0].text.encode(), params))
            return list(islice(rows, 1)), rows

        demands = connection.demands(verify, max_staleness)
        with (
            connection.using() as executor,
            executor.running(found[0], demands, start) as ((first, rest), running),
            closing(rest),
        ):
            connection.streaming = True
            try:
                yield from chain(first, rest)
            finally:
                connection.streaming = False
        self.verdict = running.verdict

    def copy(
        self,
        statement: Query,
        params: Params = None,
        *,
        verify: str | None = None,
        max_staleness: timedelta | str | None = None,
    ) -> AbstractContextManager[psycopg.Copy]:
        """As psycopg's. What goes out is complete, and has a `verdict`, only once all is read."""
        self._start()
        demands = self.connection.demands(verify, max_staleness)
        return copying(self, query_text(statement), params, demands)

    def _start(self) -> None:
        if self.closed:
            raise InterfaceError("the cursor is closed")
        self._reset()

    def run(self, statement: Statement, each: list[Params], demands: Demands) -> None:
        self._start()
        if self._change_relations(statement, each, demands):
            return
        if statement.verb in ("create", "alter", "drop", "comment"):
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
            elif verb in ("update", "delete"):
                connection.correcting(partial(self._update, statement, each, demands))
            elif setting := setting_of(tokens):
                self._set(setting, statement, each[0])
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
                elif alter.alters_column(statement):
                    alter.alter_columns(executor.session, executor.evaluator, statement)
                else:
                    self.notices = alter_options(
                        executor.session, *statements.alter_table(statement)
                    )
                self.statusmessage = "ALTER TABLE"
            elif verb == "comment":
                self.notices = alter.comment(executor.session, executor.evaluator, statement)
                self.statusmessage = "COMMENT"
            elif starts(tokens, "drop", "table"):
                self.notices = connection.inserting(
                    partial(drop_tables, executor, statement, demands)
                )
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
            elif verb in ("set", "reset") and tokens[1:] and tokens[1].means("statement_timeout"):
                self._take(Result(self._evaluate(statement.text, each[0])))
                executor.stopper.timeout = executor.evaluator.statement_timeout()
            else:
                raise refusal(tokens)

    def _update(self, statement: Statement, each: list[Params], demands: Demands) -> None:
        executor, reason = self.connection.executor, self.connection.settings["bulla.reason"]
        count = 0
        for params in each:
            run = partial(self._evaluate, statement.text, params)
            cursor, self.verdict = update(executor, statement, demands, reason, run)
            count += cursor.rowcount
        self._result, self.rowcount = Result(cursor), count
        self.statusmessage = f"{statement.verb.upper()} {count}"

    def _set(self, name: str, statement: Statement, params: Params) -> None:
        connection, settings = self.connection, self.connection.settings
        if statement.verb == "show":
            self._take(Result(self._evaluate(f'SELECT %s::text AS "{name}"', [settings[name]])))
        else:
            lasts = not connection.commits_at_once
            settings.set(name, statement.unescaped(params), connection.executor.evaluator, lasts)
        self.statusmessage = statement.verb.upper()

    def _change_relations(self, statement: Statement, each: list[Params], demands: Demands) -> bool:
        """False if the statement is not one that changes views or reference tables."""
        if statement.verb == "select":
            return False
        with self.connection.using() as executor:
            if not (target := our_target(executor, statement, each[0])):
                return False
            self.connection.starting(statement.verb)
            done = self.connection.inserting(
                partial(change, executor, statement, target, each, demands, self.row_factory)
            )
        if done.cursor.description:
            self._take(Result(done.cursor))
        self.statusmessage, self.rowcount = done.status, done.count
        self.verdict, self.notices = done.verdict, done.notices
        return True

    def _select(self, statement: Statement, params: Params, demands: Demands) -> None:
        cursor, query = self.connection.executor.run(
            statement,
            demands,
            lambda _: self._evaluate(statement.text, params),
            Manner(direct=True),
        )
        names = [column.name for column in cursor.description or ()]
        if direct := Direct.of(query, len(names)):
            self._take(Result(cursor, direct.rows, partial(self._as_rows, direct, names)))
        else:
            self._take(Result(cursor))
        self.statusmessage, self.verdict = f"SELECT {self.rowcount}", query.verdict

    def _explain(self, statement: Statement, params: Params, demands: Demands) -> None:
        if analyze := statement.tokens[0].means("analyze", "analyse"):
            statement = statement.after(1)
        if statement.verb != "select":
            raise NotSupportedError("EXPLAIN takes a query, and no option but ANALYZE")
        lines = explain(self.connection.executor, statement, params, demands, analyze)
        self._take(Result(self._evaluate('SELECT unnest(%s::text[]) AS "QUERY PLAN"', [lines])))

    def _as_rows(self, direct: Direct, names: list[str]) -> psycopg.Cursor[Any]:
        with self.connection.using() as executor:
            return direct.as_cursor(executor.evaluator, names, self.row_factory)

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
