"""One scan of a Bulla table in a plan."""

from dataclasses import dataclass
from functools import cached_property

from pgbulla.manifest.state import Table
from pgbulla.model.schema import Column
from pgbulla.query.plan.tree import TEXT, VARCHAR, Expression, Step
from pgbulla.query.plan.values import Values


@dataclass(frozen=True, eq=False)
class Source:
    table: Table
    step: Step
    values: Values

    @cached_property
    def columns(self) -> list[Column]:
        """Those that the query reads. Number 0 is the whole row."""
        numbers, columns = self.step.columns, self.table.schema.columns
        return [c for number, c in enumerate(columns, 1) if number in numbers or 0 in numbers]

    @cached_property
    def parsed(self) -> list[Column]:
        """Those of them in which a device may have put what only PostgreSQL can tell is wrong."""
        return [c for c in self.columns if c.type.parsed and c != self.table.schema.device]

    @property
    def reads_payload(self) -> bool:
        return any(column in self.table.schema.payload for column in self.columns)

    @cached_property
    def _numbers(self) -> dict[int, Column]:
        return dict(enumerate(self.table.schema.columns, 1))

    def column(self, expression: Expression) -> Column | None:
        """The column, if the expression is nothing but one of this scan's."""
        bare = expression.bare
        # varchar has no operators, so it is always compared as text.
        same = bare.type == expression.type or (bare.type, expression.type) == (VARCHAR, TEXT)
        own = bare.kind == "column" and bare.scan is self.step and same
        return self._numbers.get(bare.number) if own else None

    def reads(self, expression: Expression) -> bool:
        return any(scan is self.step for scan, _ in expression.columns)

    def is_on(self, expression: Expression, column: Column) -> bool:
        """Whether it follows from this column alone, so that the wrapper can evaluate it."""
        if len(expression.columns) != 1 or not expression.standalone:
            return False
        [(scan, number)] = expression.columns
        return scan is self.step and self._numbers.get(number) is column
