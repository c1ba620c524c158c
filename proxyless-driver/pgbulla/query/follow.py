"""Running a query again and again, on the epochs that have been sealed since."""

from collections.abc import Iterator
from contextlib import contextmanager

from pgbulla.errors import NotSupportedError
from pgbulla.query.executor import Demands, Executor, Ready
from pgbulla.query.plan.scans import walk
from pgbulla.query.plan.statement import Params, Statement

_ROW_BY_ROW = ("Seq Scan", "Sort", "Result", "ProjectSet", "Subquery Scan")


class Follower:
    """Each sealed record is in the news exactly once."""

    def __init__(
        self, executor: Executor, statement: Statement, params: Params, demands: Demands
    ) -> None:
        self._executor, self._query = executor, (statement, params, demands)
        self._seen: dict[int, int] = {}
        self._table: object = None
        self._width: int | None = None

    def start(self, new_only: bool) -> None:
        """Refuses a query that cannot be followed before any record is read."""
        with self._executor.ready(*self._query, dry=True, after={}) as ready:
            self._advance(ready)
        if not new_only:
            self._seen.clear()

    @contextmanager
    def news(self) -> Iterator[Ready]:
        with self._executor.ready(*self._query, after=dict(self._seen)) as ready:
            self._advance(ready)
            yield ready

    def _advance(self, ready: Ready) -> None:
        kinds = [node["Node Type"] for node, _ in walk(ready.plan)]
        if kinds.count("Seq Scan") != 1 or not ready.steps or set(kinds) - set(_ROW_BY_ROW):
            raise NotSupportedError(
                "only a query that takes one Bulla table row by row can be followed: no join,"
                " aggregate, window function, DISTINCT or LIMIT"
            )
        [(step, history)] = ready.steps
        if self._table not in (None, step.table.uuid):
            raise NotSupportedError(f'table "{step.table.name}" was dropped')
        width = len(ready.plan.get("Output", ()))
        if self._width not in (None, width):
            raise NotSupportedError(
                f'table "{step.table.name}" has a new column, which * takes in: follow it again'
            )
        self._table, self._width = step.table.uuid, width
        self._seen |= {head.device.number: head.pin.epochs for head in history.heads}
