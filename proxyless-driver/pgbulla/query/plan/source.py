"""One scan of a Bulla table in a plan."""

from dataclasses import dataclass
from functools import cached_property

from pgbulla.manifest.state import Table
from pgbulla.model.schema import Column
from pgbulla.query.plan.tree import Expression, Step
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

    @property
    def reads_payload(self) -> bool:
        return any(column in self.table.schema.payload for column in self.columns)

    @cached_property
    def _numbers(self) -> dict[int, Column]:
        return dict(enumerate(self.table.schema.columns, 1))

    def column(self, expression: Expression) -> Column | None:
        """The column, if the expression is nothing but one of this scan's."""
        bare = expression.bare
        own = bare.kind == "column" and bare.scan is self.step and bare.type == expression.type
        return self._numbers.get(bare.number) if own else None

    def reads(self, expression: Expression) -> bool:
        return any(scan is self.step for scan, _ in expression.columns)

    def is_on(self, expression: Expression, column: Column) -> bool:
        """Whether it follows from this column alone, so that the wrapper can evaluate it."""
        if len(expression.columns) != 1 or not expression.standalone:
            return False
        [(scan, number)] = expression.columns
        return scan is self.step and self._numbers.get(number) is column
