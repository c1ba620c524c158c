"""Running a query again and again, on the epochs that have been sealed since."""

import warnings
from typing import TypeVar

from pgbulla.errors import NotSupportedError
from pgbulla.query.executor import Action, Demands, Executor
from pgbulla.query.plan.statement import Params, Statement
from pgbulla.query.query import Manner, Query
from pgbulla.verify.verdict import Verdict, described_correction

_ROW_BY_ROW = {"scan", "sort", "projection", "row by row"}
_Result = TypeVar("_Result")


class Follower:
    """Each sealed record is in the news exactly once, as it is corrected at that time."""

    def __init__(
        self, executor: Executor, statement: Statement, params: Params, demands: Demands
    ) -> None:
        self._executor, self._demands = executor, demands
        self.statement, self._params = statement, params
        self._seen: dict[int, int] = {}
        self._corrections = 0
        self._table: object = None
        self._width: int | None = None

    def start(self, new_only: bool) -> None:
        """Refuses a query that cannot be followed before any record is read."""

        text = f"EXPLAIN {self.statement.text}".encode()
        _, query = self._executor.run(
            self.statement,
            self._demands,
            lambda private: private.execute(text, self._params),
            Manner(after={}, dry=True, planned=self._check),
        )
        self._advance(query)
        if not new_only:
            self._seen.clear()

    def news(self, action: Action[_Result]) -> tuple[_Result, Verdict]:
        """`action` runs the statement, and takes all its rows."""
        manner = Manner(after=dict(self._seen), planned=self._check)
        result, query = self._executor.run(self.statement, self._demands, action, manner)
        return result, self._advance(query)

    def _check(self, query: Query) -> None:
        steps = query.plan.steps if query.plan else []
        if len(query.feeds) != 1 or not query.table_feeds or {s.kind for s in steps} - _ROW_BY_ROW:
            raise NotSupportedError(
                "only a query that takes one Bulla table row by row can be followed: no join,"
                " aggregate, window function, DISTINCT or LIMIT"
            )
        assert query.plan
        table, root = query.table_feeds[0].scan.table, query.plan.root
        if query.table_feeds[0].scan.source.step not in root.below:
            raise NotSupportedError("a query that reads its table in a subquery cannot be followed")
        if self._table not in (None, table.uuid):
            raise NotSupportedError(f'table "{table.name}" was dropped')
        if self._width not in (None, len(root.outputs)):
            raise NotSupportedError(
                f'table "{table.name}" has a new column, which * takes in: follow it again'
            )
        self._table, self._width = table.uuid, len(root.outputs)

    def _advance(self, query: Query) -> Verdict:
        self._check(query)
        [table] = (verdict := query.verdict).tables
        for each in table.corrections if self._seen and not table.as_sealed else ():
            if each.correction.number > self._corrections:
                problem = f"{table.name} has a new {described_correction(each)}"
                warnings.warn(f"{problem}: rows from before are not given again", stacklevel=2)
        self._corrections = len(query.table_feeds[0].scan.table.corrections)
        self._seen |= {head.device.number: head.pin.epochs for head in table.heads}
        return verdict
